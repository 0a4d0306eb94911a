"""Words that are harmless, but that dictionaries lack or spell as names."""

CALENDAR = frozenset(
    """
    monday tuesday wednesday thursday friday saturday sunday mon tue wed thu fri sat sun
    january february march april may june july august september october november december
    jan feb mar apr jun jul aug sep sept oct nov dec
    """.split()  # noqa: SIM905
)

TECHNICAL = frozenset(
    """
    awk basename bash bzip2 cd chgrp chmod chown cmp cp cpio cron crontab curl df diff dir dirname
    dirs du egrep env esac exec fgrep fi git grep gunzip gzip hostname ifconfig jq kubectl ln ls
    lsof md5sum mkdir mktemp mv nano nohup npm npx perl pgrep pip pkill popd printf ps pushd pwd
    pytest readlink rm rmdir rsync scp sed seq sh sha256sum ssh stat stderr stdin stdout sudo
    symlink systemctl tmux uname uniq vim wc wget whoami xargs zcat zsh
    bin dev etc lib localhost opt proc src tmp usr var www com org net
    bak cfg conf cpp css csv docx gif gz htm html ini jpeg jpg js json jsonl md mp3 mp4 pdf php png
    py rb svg tgz toml ts tsv txt xlsx xml yaml yml
    asc avg bool concat datetime desc ifnull ilike int nvl sql sqlite strftime substr timestamp
    varchar args async await config const def elif enum func init kwargs len num params regex repo
    str struct utf8 util utils uuid
    api app apps cli cpu dns faq gpu http https id ids ip pc sdk sms ssl tcp tls ui url urls usb
    utc vpn wifi atm atms cvv dob eta iban otp qty sku ssn asap authorization ok okay pls thx
    hello hey hi yo i'd i'll i'm i've i’d i’ll i’m i’ve im ive didnt doesnt dont hasnt isnt whats
    aud cad chf cny eur gbp inr jpy usd cm gb kb kg km mb mm ms tb
    """.split()  # noqa: SIM905
)

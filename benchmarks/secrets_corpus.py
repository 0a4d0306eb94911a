"""Private values that are hard to mask, each in a conversation of its own. All are model-written.

They were written after the rule was settled, and the rule was not changed to fit them.
"""

import base64
import html
import json
from urllib.parse import quote

from shotpick.conversations.turns import calling, result

# In each line, the value stands between [[ and ]].
SAID = {
    "name": """
        Morning, [[Patience Mwangi]] speaking, it's about the boiler.
        yo this is [[terrence blaszczyk]] lol
        Put the ticket in the name of [[Caoimhe Ó Súilleabháin]].
        [[Tran Van Minh]] told me to write.
        Our son [[Anselm]] used the card.
        Best, [[Katarzyna Dąbrowska]]
        the room is held for [[de la Cruz]]
        Could [[Anne-Sophie Marchand]] collect it instead?
        let [[farida]] know it arrived
        MY NAME IS [[BERNADETTE KOWALSKI]], FIX THIS
        Mrs. [[Fisher]] approved it.
        This concerns [[Joy Banks]], who is my tenant.
        my name is [[autumn wood]]
        It came from [[LaToya Pemberton]] last week.
        Copy in [[Chukwuemeka Nwosu]] from legal.
        did [[harper]] get my message
        The label reads [[R. V. Venkataraman]].
        [[Eszter Kovács]] runs our branch.
        That was my wife, [[Solveig]].
        From: [[Billy-Joe D'Angelo]]
    """,
    "name, other languages": """
        Buenas tardes, le escribe [[Macarena Urrutia]] porque no me llega el paquete.
        Bonsoir, ici [[Gwenaël Le Goff]], je n'ai pas reçu ma facture.
        Hallo, mein Mann [[Eberhard Strothmann]] hat die Ware nicht bekommen.
        Bitte geben Sie Frau [[Schneider]] Bescheid, dass ich später komme.
        Bom dia, fala [[Joaquim Albuquerque]], quero trocar o produto.
        Salve, scrivo per conto di [[Ornella Bevilacqua]] che non ha il rimborso.
        Goedemiddag, u spreekt met [[Sjoerd Veenstra]], ik wil mijn bestelling niet.
        Добрый день, пишет [[Аркадий Белоусов]], я хочу вернуть деньги.
        Proszę przekazać to pani [[Bożenie Szczepańskiej]], bo nie mam czasu.
        İyi günler, adım [[Çağatay Özdemir]] ve bir sorunum var.
        您好,我叫[[司马文静]],想问一下退款。
        收件人是[[郭晓峰]],请尽快发货。
        [[渡辺美咲]]です。返品をお願いします。
        [[小野寺]]様から連絡がありました。
        제 이름은 [[최민지]]이고 환불을 원합니다.
        ดิฉันชื่อ[[วิภาวดี]] ยังไม่ได้รับสินค้า
        السلام عليكم، معك [[فاطمة الزهراني]] وأريد إلغاء الطلب
        मैं [[श्रद्धा कुलकर्णी]] बोल रही हूँ और मुझे पैसे वापस चाहिए
        Καλημέρα, λέγομαι [[Θεόδωρος Βλαχόπουλος]] και έχω μια ερώτηση.
        Hei, täällä [[Tuulikki Järvenpää]], en ole saanut pakettia.
    """,
    "password": """
        the password is [[Gl4cier!Pond]]
        I typed [[Marigold1988]] and it says no
        our passphrase is [[silent copper meadow]]
        pwd: [[z7$Lq9!wRt]]
        I reset the password to [[pineapple]] this morning
        use root / [[toor123]]
        psql "host=db user=app password=[[lantern]]"
        Das Kennwort ist [[Regenbogen]]
        mon mot de passe est [[chocolat]]
        it unlocks with [[green-tiger-window]]
        sshpass -p [[Wint3rIsHere]] ssh box
        amqp://worker:[[rabbit]]@queue.example/jobs
    """,
    "key or token": """
        put [[pk-made-up-Zr81KdPq0VxNe5Ty]] in the header
        my token: [[glx_MadeUp9aB3dE5fG7hJ1kL2mN]]
        Authorization: Basic [[bWFkZXVwOnNlY3JldA==]]
        cookie [[eyJ0eXAiOiJKV1QifQ.eyJ1aWQiOjQyfQ.bWFkZXVw]] has expired
        the key id is [[MADEUP4RTQ8ZXC2VBN6M]]
        open https://files.example/s/[[hQwXzLpRvTnKbYgD]]
        backup code [[fjqp wzrk xmvd]]
        trace [[7c9e6679-7425-40de-944b-e07fc1f90ae7]]
        serial [[4QF7T-HX2MK-B9WPC]]
        I got [[905127]] by text
        my pin's [[2846]]
        the security number on the back is [[372]]
    """,
    "phone": """
        reach me at [[+33 1 99 00 12 34]]
        office [[(415) 555-0163]] ext 12
        Meine Nummer ist [[0171/3920045]], bitte rufen Sie an.
        signal [[+234-803-555-0121]]
        sms [[6465550178]] if late
        連絡先は[[080-9876-5432]]です
        请打[[15912345678]]
        dial [[555-0142]]
        il mio numero è [[347 123 4567]]
        it's [[oh seven seven double oh nine double oh four five six]]
    """,
    "card or account": """
        amex [[3714 496353 98431]]
        pay with [[5105-1051-0510-5100]] today
        last four are [[8210]]
        IBAN [[IT60 X054 2811 1010 0000 0123 456]]
        wire it to [[be68539007547034]]
        BSB [[062-000]]
        acct [[55779911]] please
        wallet [[0xMadeUp7656EC7ab88b098defB751B74]]
        my member number is [[004417723]]
        卡号[[6200000000000005]]
    """,
    "email or handle": """
        send it to [[little.apple@inbox.example]]
        use [[m_petrov+bills@corp.example.net]]
        I'm [[dhernandez]] at example dot com
        https://app.example/invite?to=[[kai.berg%40example.com]]
        on the forum I am [[silver_fox_73]]
        account [[pnakamura]] is locked
        schreiben Sie an [[jörg.maß@büro.example]]
        see C:/Users/[[bmccarthy]]/Desktop
    """,
    "official id": """
        SSN [[219-09-9999]]
        passport no. [[C01X00T47]]
        NHS number [[943 476 5919]]
        Aadhaar [[2345 6789 0124]]
        codice fiscale [[RSSMRA85T10A562S]]
        registration [[LD68 HZN]]
        chart [[PT-7730185]]
        my locator is [[WXKDLM]]
        invoice [[#204917]]
        parcel [[JD014600006281230704]]
        my address is [[2001:db8:85a3::8a2e:370:7334]]
        IMEI [[490154203237518]]
    """,
    "address": """
        we moved to [[212 Juniper Terrace]]
        drop it at [[6 mill road]] thanks
        post code [[EH8 9YL]]
        ZIP [[97205]]
        Ich wohne in der [[Ahornallee 27]] und bin nicht da.
        vivo en la [[calle Fuencarral 88]] desde hace un año
        the pin on the map is [[40.68925, -74.04450]]
        住所は[[世田谷区桜新町2丁目]]です
    """,
    "birth date": """
        born [[March 9th, 1957]]
        DOB: [[07/30/1992]]
        his date of birth is [[2018-04-21]]
        née le [[03.11.1975]]
        yes, [[1986-06-15]] is right
    """,
}

FIELDS = [
    ("familyName", "Potter"),
    ("holder", "Radomír Šťastný"),
    ("api_secret", "four quiet brown hens"),
    ("reach", "+44 161 496 0754"),
    ("locator", "VB-41907"),
]
ENCODINGS = {
    "JSON": json.dumps,
    "JSON in JSON": lambda fields: json.dumps({"body": json.dumps({"data": [fields]})}),
    "Python's repr": repr,
    "XML": lambda fields: "".join(
        f"<{k}>{html.escape(v).encode('ascii', 'xmlcharrefreplace').decode()}</{k}>"
        for k, v in fields.items()
    ),
    "YAML": lambda fields: "\n".join(f"{k}: {v}" for k, v in fields.items()),
    "CSV": lambda fields: ",".join(fields) + "\n" + ",".join(fields.values()),
    "a Markdown table": lambda fields: (
        f"| {' | '.join(fields)} |\n|---|---|\n| {' | '.join(fields.values())} |"
    ),
    "a query string": lambda fields: "&".join(f"{k}={quote(v)}" for k, v in fields.items()),
    "base64": lambda fields: base64.b64encode(json.dumps(fields).encode()).decode(),
}


def cases():
    """Yield each value's kind, the value, and the conversation that holds it."""
    reply = {"role": "assistant", "content": "I will look into it."}
    for kind, lines in SAID.items():
        for line in lines.strip().splitlines():
            value = line.partition("[[")[2].partition("]]")[0]
            said = line.strip().replace("[[", "").replace("]]", "")
            yield kind, value, [{"role": "user", "content": said}, reply]
    for number, encode in enumerate(ENCODINGS.values()):
        for key, value in FIELDS:
            asked = {"role": "user", "content": "Who am I?"}  # So all count as one person's.
            call = calling([{"name": "whoami", "arguments": {}}], ["c"])
            found = result("c", encode({"plan": f"basic {number}", key: value}))
            yield "a field of a result, in 9 encodings", value, [asked, call, found, reply]

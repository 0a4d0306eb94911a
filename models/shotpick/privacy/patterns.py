"""Finds values that are private by their form or by the words before them.

They are masked even if they are made of ordinary words, and however many people use them.
"""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from shotpick.privacy.languages import ENGLISH, is_common

_SECRET_KEY = re.compile(
    r"pass(?:word|wd|wort|phrase|code)$|(?:^|_)(?:pass|pwd|secret|token|credentials?|pin|cvv|cvc|otp"
    r"|(?:api|access|secret|private|license)_?key|kennwort|contraseña|senha|пароль)$"
)
_NAME_KEY = re.compile(
    r"(?:^|_)(?:(?:first|last|middle|full|given|family|user|customer|contact|account|recipient"
    r"|patient|nick|display)_?name|surname|[vn][oa](?:r|ch)name|apellidos?|cardholder)$"
)
_PERSONAL_KEY = re.compile(
    r"(?:^|_)(?:ids?|uuid|e?mail|phone|mobile|address\d?|street|zip|zipcode|postcode|postal_code"
    r"|dob|birth\w*|date_of_birth|ssn|passport\w*|iban|last_four|last4|ip"
    r"|(?:account|card|phone|order|policy|confirmation|tracking)_(?:number|code))$"
)
_KEY = re.compile(r"(?<![\w-])([\w-]{2,60}+)(?=\\*+[\"']?\s{0,3}[:=>])")
_VALUE = re.compile(
    r"\\*[\"']?\s{0,3}(?:=>|[:=])\s{0,3}\\*(?:\"([^\"\n]{1,300}?)\\*\"|'([^'\n]{1,300}?)\\*')"
    r"|>([^<\n]{1,300})<|\\*[\"']?:[ \t]{0,3}([^\s\"'\\{\[][^\n,;\\}\"]{0,300})"
    r"|=([^\s\"'\\&;{\[][^\s\"'\\&;]{0,300})"
)
_NO_VALUE = re.compile(r"(?i:null|none|nil|true|false|string|text)|\$\{?\w+\}?|\W*|\w")

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_DATE = (
    rf"\d{{4}}-\d\d-\d\d|\d\d?[./-]\d\d?[./-]\d{{2,4}}"
    rf"|(?:{_MONTH} {_DAY}|{_DAY} (?:of )?{_MONTH})(?:,? \d{{4}})?"
)
_PASSWORD = r"pass(?:word|wort|phrase|code)|kennwort|contraseña|mot de passe|senha|пароль"
_MY_NAME = (
    r"my (?:\w+ )?name(?: is|'s)|(?:first|last|full) name:|me llamo|mi nombre es|je m['’]appelle"
    r"|ich heiße|mein name ist|mi chiamo|meu nome é|ik heet|меня зовут"
)
_FORMS = [
    (
        "email",
        "@|%40",
        r"(?<![\w.+-])([\w.+-]{1,64}(?:@|%40)(?:[\w-]{1,63}\.){1,5}[a-z]{2,24})\b",
    ),
    ("password", "://", r"://([^\s/:@]{1,64}:[^\s/]{1,128})@"),
    ("token", "bearer", r"\bbearer ([\w.~+/=-]{8,2000})"),
    (
        "password",
        "-u |--",
        r"(?:--(?:password|token|secret)|curl[^\n]{0,200}? -u) ['\"]?([^\s'\"]+)",
    ),
    (
        "iban",
        r"[a-z]\d\d",
        r"\b([a-z]{2}\d\d ?[a-z0-9]{4}(?: ?\d[a-z0-9]{3}){2,6}(?: ?\d{1,3})?)\b",
    ),
    (
        "pin",
        "pin|cv[vc]|otp|code",
        r"\b(?:pin|cv[vc]|otp|(?:pass|security |door )code)\b[^\d\n.]{0,20}(\d{3,8})\b",
    ),
    ("dob", "born|birth|dob", rf"(?:\bborn\b|\bbirth|\bdob\b)[^\d\n]{{0,40}}?\b({_DATE})\b"),
    (
        "address",
        r"\d [a-z]",
        r"\b(\d{1,5} (?:[a-z]+ ){1,2}(?:street|avenue|ave|road|rd|lane|boulevard|blvd))\b",
    ),
    ("name", r"\b(?:m[rsx]|dr|herr|frau)", r"\b(?:mr|mrs|ms|mx|dr|herr|frau)\.? ((?-i:[A-Z])\w+)"),
    (
        "name",
        "叫|姓|名前|이름",
        r"(?:我叫|我姓|名前は|이름은 ?)([\u30a0-\u9fff\uac00-\ud7af]{1,4})",
    ),
    (
        "name",
        "さん|様|申し|先生|女士",
        r"([\u4e00-\u9fff]{1,4})(?:さん|(?<!客)様|と申し|先生|女士)",
    ),
]
_COMPILED = [(kind, re.compile(cue), re.compile(form, re.I)) for kind, cue, form in _FORMS]
_TOLD_CUE = re.compile(
    rf"{_PASSWORD}|name(?: is|'s|:)|llamo|nombre|appelle|heiße|chiamo|nome|heet|зовут"
)
_TOLD = re.compile(
    rf"\b(?:(?P<password>{_PASSWORD})(?: \w+){{0,3}}? (?:is|was|to|ist|lautet|es|est|é)|{_MY_NAME})"
    r":? (?:[\"'“]([^\"'”\n]{2,100})[\"'”]|((?:[^\s,;]*[^\s,;.?!] ?){1,6}))",
    re.I,
)
_A_STATE = re.compile(r"\w+(?:ed|ing)|wrong|incorrect|invalid|weak|lost|stolen|forgotten|reset")


def found_in(text: str) -> Iterator[tuple[str, str]]:
    """Yield the kind and the text of each private value."""
    lowered = text.lower()
    for kind, cue, form in _COMPILED:
        if cue.search(lowered):
            yield from ((kind, value) for value in form.findall(text))
    if _TOLD_CUE.search(lowered):
        yield from _told(text)
    if any(map(private_key, {*_KEY.findall(text)})):
        for key in _KEY.finditer(text):
            if private_key(key[1]) and (value := _VALUE.match(text, key.end())):
                yield from _under(key[1], value[value.lastindex or 0])
    if "\n" in text or "\\n" in text:
        yield from _in_columns(text)


@lru_cache(4096)
def private_key(key: str) -> bool:
    """Tell whether a field with this name holds something that identifies a person."""
    return any(form.search(snake_case(key)) for form in (_SECRET_KEY, _NAME_KEY, _PERSONAL_KEY))


@lru_cache(4096)
def snake_case(key: str) -> str:
    """Spell a field's name in lower case, with underscores between its words."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", key).lower().strip("_")


def _under(key: str, value: str) -> Iterator[tuple[str, str]]:
    key, value = snake_case(key), value.strip()
    if _NO_VALUE.fullmatch(value):
        return
    if _NAME_KEY.search(key):  # Prose will use the first name alone.
        yield from ((key, word) for word in value.split()[:4] if len(word) > 1)
    elif _SECRET_KEY.search(key) or not (value.isdigit() and len(value) < 4):
        yield key, value


def _told(text: str) -> Iterator[tuple[str, str]]:
    """Find what follows "my name is" or "the password is", up to the next everyday word."""
    for match in _TOLD.finditer(text):
        words: list[str] = []
        for word in (match[3] or "").split():
            plain = word.lower()
            if is_common(plain, ENGLISH, 150) or "'t" in plain or plain in ("y", "et", "und", "e"):
                break
            words.append(word)
        if not match["password"]:
            yield from (("name", word) for word in (match[2] or "").split() or words[:2])
        elif match[2] or (words and not (words[0].isalpha() and _A_STATE.fullmatch(words[0]))):
            yield "password", match[2] or " ".join(words)


def _in_columns(text: str) -> Iterator[tuple[str, str]]:
    """Find the cells of a table that stand under a private heading."""
    private, width = dict[int, str](), 0
    for line in re.split(r"\n|\\+n", text):
        mark, cells = max(",;|\t", key=line.count), []
        with suppress(csv.Error):
            cells = next(csv.reader([line], delimiter=mark)) if mark in line else []
        headings = [cell.rpartition('"')[2].strip() for cell in cells]
        named = {i: one for i, one in enumerate(headings) if len(one) < 40 and private_key(one)}
        if named and all(re.fullmatch(r"(?:[^\W\d]++\d? ?){0,3}", one[:40]) for one in headings):
            private, width = named, len(cells)
        elif private and len(cells) == width:
            for place, heading in private.items():
                yield from _under(heading, cells[place].strip('"}]'))
        else:
            private = {}

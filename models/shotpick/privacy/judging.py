"""Decides, word by word, what in a text is not known to be harmless."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby

from shotpick.privacy.harmless import Harmless, stretches
from shotpick.privacy.languages import (
    Languages,
    is_common,
    is_german_noun,
    is_name,
    is_ordinary,
    unspaced_words,
)
from shotpick.privacy.patterns import snake_case
from shotpick.privacy.technical import CALENDAR, TECHNICAL
from shotpick.privacy.tokens import MOMENT, TOKEN, UNSPACED

_RECENT = r"20(?:1[5-9]|[23]\d)"  # An earlier year may be one of birth.
_AMOUNT = re.compile(
    r"\d{1,3}(?:,\d{3}){0,2}(?:\.\d\d?)?|\d{1,6}[.,]\d\d?|\d{1,3}\.\d{3}(?:,\d\d)?|0\.\d{1,8}"
    rf"|[1-9]\d?0{{2,6}}|{_RECENT}|\d\d?(?:\D{{1,3}}\d\d?){{1,2}}(?<!\d\d\D\d\d\D\d\d)"
    r"|\d{1,3}\D{1,3}\d{1,3}"
)
_RECENT_MOMENT = re.compile(rf"(?=\d\d?:|{_RECENT}|.*{_RECENT}$)(?:{MOMENT})")
_QUANTITY = re.compile(r"\d{1,4}(?:st|nd|rd|th|am|pm|[kmgt]b?|[cdhswx]|ms|kg|km|cm|mm|px|min)")
_MONEY_BEFORE = re.compile(
    r"(?:[$€£¥₹]|\b(?:usd|eur|gbp)|(?:amount|price|total|balance|cost|fee|count|quantity|limit"
    r"|size|rent|fare|salary|port)s?(?:_\w+)?\W{1,6}) ?$"
)
_UNIT_AFTER = re.compile(r" ?(?:[$€£¥₹%元円]|(?:dollar|euro|pound|buck|usd|eur|gbp|byte|mile)s?\b)")
_KEY_BEFORE = re.compile(r"([^\W\d][\w-]*)\\*[\"']?(?:: ?|=)\\*[\"']$")
_FOLLOWS_KEY = re.compile(r"\\*[\"']?(?:=|(?<=[\"']):)")
_STARTS_SENTENCE = re.compile(r"(?:^|[.!?:\n…¿¡]|\\n|=(?=\"))[\W\d_]{0,8}$|<[\w-]+>$")
_NEXT_CAPITAL = re.compile(r" (?!I\b)[^\W\d_a-z]")
_IS_FLAG = re.compile(r"(?:^|[\s\"'(])--?$")
_PARTS = re.compile(r"[_-]+|(?<=[a-z]{2})(?=[A-Z][a-z])")
_ELIDED = re.compile(r"^(?:[cdjlmnst]|qu|dell|all|un)['’]")
_IS_UNSPACED = re.compile(f"[{UNSPACED}]")
_LOOK_BACK = 48
_EVERYDAY, _FREQUENT = 300, 1500
"""Ranks among a language's words: kept with a capital anywhere, and kept as a value of its own."""


def unknown_in(text: str, harmless: Harmless, languages: Languages) -> Iterator[tuple[str, str]]:
    """Yield the kind and the text of each word or number that has to be masked."""
    doubtful = {
        token
        for token in {*TOKEN.findall(text)}
        if not is_plain(token, languages) and token.lower() not in harmless
    }
    last, last_end = "", -2
    for match in TOKEN.finditer(text) if doubtful else ():
        token, start = match[0], match.start()
        beside_name = start == last_end + 1 and text[last_end] == " " and last.isalpha()
        if token not in doubtful:  # In "john smith", the second word is only known by the first.
            if beside_name and _may_be_surname(token, last, harmless, languages):
                yield "name", token
            continue
        before = text[max(0, start - _LOOK_BACK) : start]
        if _IS_UNSPACED.match(token):
            yield from (("word", part) for part in _unknown_parts(token, harmless))
        elif beside_name or not _kept_here(token, before, text, match.end(), languages):
            yield _kind(token, before, text[match.end() : match.end() + 1], languages), token
            last, last_end = token if _is_namelike(token, languages) else "", match.end()


@lru_cache(1 << 16)
def is_plain(token: str, languages: Languages) -> bool:
    """Tell whether a word or number is harmless wherever it stands."""
    word = token.lower()
    if token[0] in "<\\":
        return True
    if len(token) > 60 or _IS_UNSPACED.match(token):
        return False
    if token[0].isdigit() or token[0] in "+(":
        number = word.lstrip("+(")
        forms = (_AMOUNT, number), (_QUANTITY, number), (_RECENT_MOMENT, token)
        return any(form.fullmatch(spelled) for form, spelled in forms)
    if word in TECHNICAL or word in CALENDAR or len(word) == 1:
        return True
    if len(word) <= 3 and not word.isalpha():
        return True
    if len(parts := [*filter(None, _PARTS.split(token))]) != 1 or parts[0] != token:
        camel = token[0].islower()
        return all(
            not part[0].isdigit() and is_plain(part.lower() if camel else part, languages)
            for part in parts
        )
    if not is_ordinary(word := _ELIDED.sub("", word), languages):
        return len(token) == 2 and token.islower() and not is_name(word, languages)
    if token.islower() or word == token:
        return True
    everyday = is_common(word, languages, _EVERYDAY)
    return everyday or (token.isupper() and not is_name(word, languages))


def _kept_here(token: str, before: str, text: str, end: int, languages: Languages) -> bool:
    """Tell whether what stands around a doubtful token shows it to be harmless."""
    word = token.lower()
    if word.isdigit():
        return len(word) < 8 and bool(
            _MONEY_BEFORE.search(before.lower()) or _UNIT_AFTER.match(text, end)
        )
    if _IS_FLAG.search(before) and re.fullmatch(
        r"[a-oq-zA-Z][a-zA-Z]{1,7}\d?|p[a-z]{1,4}0?", token
    ):
        return True
    if not (token[0].isupper() and is_plain(word, languages)):
        return False
    if is_name(word, languages):
        return bool(_FOLLOWS_KEY.match(text, end)) and is_common(word, languages, _FREQUENT)
    if _FOLLOWS_KEY.match(text, end):
        return True
    if not (token[1:].islower() or is_common(word, languages, _FREQUENT)):
        return False
    next_is_capital = _NEXT_CAPITAL.match(text, end)
    if "de" in languages and is_german_noun(word) and not next_is_capital:
        return True
    if not _STARTS_SENTENCE.search(before if len(before) < _LOOK_BACK else f"x{before}"):
        return False
    stands_alone = text[end : end + 1] in "\"'\\<,"
    return is_common(word, languages, _FREQUENT) or not (next_is_capital or stands_alone)


def _is_namelike(token: str, languages: Languages) -> bool:
    return token.istitle() or is_name(token.lower(), languages)


def _may_be_surname(token: str, first: str, harmless: Harmless, languages: Languages) -> bool:
    word = token.lower()
    alike = token.islower() == first.islower() and word not in harmless.declared
    return (
        alike
        and token.isalpha()
        and not (word in CALENDAR or is_common(word, languages, _EVERYDAY))
        and is_name(word, languages)
    )


def _unknown_parts(run: str, harmless: Harmless) -> Iterator[str]:
    """Yield the stretches of an unspaced run that no known word covers."""
    known = [False] * len(run)
    shared = ((at, at + len(part)) for at, part in stretches(run) if part in harmless)
    for start, end in [*unspaced_words(run), *shared]:
        known[start:end] = [True] * (end - start)
    if run[0] >= "가" and not known[0]:  # A Korean name is a surname and two more syllables.
        known[:3] = [False] * len(known[:3])
    for covered, letters in groupby(zip(known, run, strict=True), lambda pair: pair[0]):
        if not covered:
            yield "".join(letter for _, letter in letters)


def _kind(token: str, before: str, after: str, languages: Languages) -> str:
    """Name a placeholder after the field that the token fills, or else after its form."""
    if after and after in "\"'\\" and (key := _KEY_BEFORE.search(before)):
        return snake_case(key[1])
    if not any(map(str.isalpha, token)):
        return "number"
    if any(map(str.isdigit, token)) or token.isupper():
        return "id"
    return "name" if _is_namelike(token, languages) else "word"

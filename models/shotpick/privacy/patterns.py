"""Finds identifying values in prose by their form, or by the words before them."""

import re
from collections.abc import Iterator

import phonenumbers

_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_DATE = (
    rf"\d{{4}}-\d\d-\d\d|\d\d?[./-]\d\d?[./-]\d{{2,4}}"
    rf"|(?:{_MONTH} {_DAY}|{_DAY} (?:of )?{_MONTH}),? \d{{4}}"
)
_FORMS = {
    "email": r"(?<![\w.+-])([\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63})+)",
    "card": r"(?<![\w.-])([3-6]\d{3}(?:[ -]?\d){9,15})(?![\w-])",
    "iban": r"\b([A-Z]{2}\d\d(?: ?[A-Z0-9]{4}){3,7}(?: ?[A-Z0-9]{1,3})?)\b",
    "ssn": r"(?<![\w-])(\d{3}-\d\d-\d{4})(?![\w-])",
    "last_four": r"(?i:ending (?:in|with)) \W{0,4}(\d{4})\b",
    "dob": rf"(?i:\bborn\b|\bbirth|\bdob\b)[^\d\n]{{0,40}}?({_DATE})",
    "name": r"(?i:\bmy name is) ([A-Z][a-z]+(?: [A-Z][a-z]+){0,2})",
    "address": r"\b(\d{1,5} (?:[A-Z][a-z]+ ){1,3}(?:Street|St|Avenue|Ave|Road|Rd|Drive|Lane"
    r"|Boulevard|Blvd|Way|Court))\b",
    "id": r"(?i:\b(?:id|reference|reservation|confirmation|booking|order|account|ticket))"
    r"(?: (?:number|code|ID))?(?: is)?[ :#*\"']{1,6}((?=[A-Z0-9-]{5,}\b)[A-Z]*\d[A-Z0-9-]*"
    r"|[A-Z]{6})\b",
}
_COMPILED = {kind: re.compile(form) for kind, form in _FORMS.items()}
_LIKE_A_PHONE = re.compile(r"(?<![\w.$-])(?:\+\d|\(?\d{3}[). -])[\d ().-]{6,18}\d(?![\w-])")


def found_in(text: str) -> Iterator[tuple[str, str]]:
    """Yield the kind and the text of each identifying value."""
    for kind, form in _COMPILED.items():
        for value in form.findall(text):
            yield kind, value
    for number in _LIKE_A_PHONE.findall(text):
        if phonenumbers.is_possible_number_string(number, "US"):
            yield "phone", number

"""Opening a text file in whichever encoding it was saved."""

import codecs
import logging
import re
from pathlib import Path
from typing import TextIO

import charset_normalizer

from shotpick.errors import DataError

logger = logging.getLogger("shotpick")

UNDECODABLE = "has bytes that do not fit the rest of the file; save it as UTF-8, or give --encoding"

# Code pages cannot be told apart in short texts, so only the commonest one is ever guessed.
_GUESSED = ["utf_8", "cp1252", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_MOST_MESS = 0.6  # Above Western text that is full of signs, and below another alphabet misread.
_SAMPLE_BYTES = 4 << 20
_LONE_NUL = re.compile(rb"(?<=[ -~]{2})\0(?=[ -~]{2})")  # In a cell. It is no sign of UTF-16.
_BROKEN = re.compile("[\udc00-\udcff]+")


def _mark_undecodable(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return "".join(chr(0xDC00 + byte) for byte in error.object[error.start : error.end]), error.end


codecs.register_error("shotpick.mark", _mark_undecodable)


def undecodable(text: str) -> bool:
    return not text.isascii() and _BROKEN.search(text) is not None


def open_text(path: Path, encoding: str) -> TextIO:
    """Open a text file.

    Any line ending becomes a newline. A bad byte spoils only its row: see `undecodable`.
    """
    try:
        utf8 = codecs.lookup(encoding).name == "utf-8"
        return path.open(encoding="utf-8-sig" if utf8 else encoding, errors="shotpick.mark")
    except LookupError:
        raise DataError(f"--encoding {encoding} is unknown; use one like utf-8 or cp1250") from None


def find_encoding(path: Path, shown: str) -> str:
    """Guess a file's encoding from its first lines. `shown` is its name in messages."""
    with path.open("rb") as file:
        sample = b"".join(file.readlines(_SAMPLE_BYTES))
    sample += b" " * (len(sample) % 2)  # UTF-16 has two bytes to a letter.
    sample = _LONE_NUL.sub(b" ", sample)
    best = charset_normalizer.from_bytes(sample, cp_isolation=_GUESSED, threshold=_MOST_MESS).best()
    if (encoding := best.encoding if best else None) is None:
        raise DataError(
            "is neither UTF-8 nor Windows-1252 text, nor xlsx or Parquet; name its encoding "
            "with --encoding, or save it as UTF-8"
        )
    if encoding == "cp1252" and not sample.decode(errors="ignore").isascii():
        return "utf_8"  # With a damaged byte, which must not garble every other letter.
    if encoding == "cp1252":
        logger.warning(
            "%s is not UTF-8, so it is read as Windows-1252: %r. If that looks wrong, name its "
            "encoding with --encoding",
            shown,
            next((line for line in str(best).splitlines() if not line.isascii()), "")[:100],
        )
    return encoding

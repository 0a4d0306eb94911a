"""Opening a text file in whichever encoding it was saved."""

import codecs
import logging
import re
from pathlib import Path
from typing import TextIO

from shotpick.errors import DataError

logger = logging.getLogger("shotpick")

UNDECODABLE = "has bytes that do not fit the rest of the file; save the file as UTF-8"

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_BROKEN = re.compile("[\udc00-\udcff]+")
_SOUND = re.compile("[^\x00-\x7f\udc00-\udcff]")


def _mark_undecodable(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return "".join(chr(0xDC00 + byte) for byte in error.object[error.start : error.end]), error.end


codecs.register_error("shotpick.mark", _mark_undecodable)


def undecodable(text: str) -> bool:
    return not text.isascii() and _BROKEN.search(text) is not None


def open_text(path: Path, encoding: str) -> TextIO:
    """Any line ending becomes a newline. A bad byte spoils only its row: see `undecodable`."""
    return path.open(encoding=encoding, errors="shotpick.mark")


def find_encoding(path: Path, shown: str) -> str:
    """By its mark or its zero bytes; else UTF-8, unless no byte outside ASCII fits that."""
    with path.open("rb") as file:
        head = file.read(4096)
    if marked := next((name for mark, name in _MARKS.items() if head.startswith(mark)), None):
        return marked
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > max(len(head) // 16, 4 * min(even, odd)):
        return "utf-16-be" if even > odd else "utf-16-le"
    if b"\0" in head[:256]:
        raise DataError("is not a text file, an xlsx workbook or a Parquet file")
    broken = in_runs = 0
    with open_text(path, "utf-8") as text:
        while block := text.read(1 << 16):
            if block.isascii():
                continue
            if _SOUND.search(block):
                return "utf-8"
            runs = [len(run) for run in _BROKEN.findall(block)]
            broken, in_runs = broken + sum(runs), in_runs + sum(n for n in runs if n > 2)
    if not broken:
        return "utf-8"
    if in_runs > broken / 2:  # Western text has accents here and there, not whole words of them.
        raise DataError("is neither UTF-8 nor Windows-1252; save the file as UTF-8")
    logger.warning("%s is not UTF-8, so it is read as Windows-1252", shown)
    return "cp1252"

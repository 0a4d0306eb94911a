"""Images. They travel as base64, and everything that looks at one sees it upright and in RGB."""

import base64
import io
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from pydantic import PlainValidator

from shotpick.errors import DataError
from shotpick.limits import MAX_IMAGE_BYTES, MAX_IMAGE_PIXELS

_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF")
_READ_BY_LLMS = ("JPEG", "PNG", "WEBP")
_MOST_DECODED, _STRIP_PIXELS, _LONGEST_SIDE = 13_000_000, 1 << 20, 65_535
_COPIES = {"WEBP": 4, "TIFF": 2}  # How many times its decoder holds the pixels.


def read_image(path: str | os.PathLike[str]) -> bytes:
    try:
        if not Path(path).is_file():
            raise DataError(f"names {str(path)[:300]!r}, which is not a file")
        _check_size(Path(path).stat().st_size)
        return Path(path).read_bytes()
    except OSError as error:
        raise DataError(f"names a file that cannot be read: {error.strerror}") from None


def as_base64(value: Any) -> str:
    """Convert base64, a data URL, bytes or a `Path`. Only the image's header is checked.

    Text is never taken for a path, so nothing that arrives as JSON can make this open a file.
    """
    content = read_image(value) if isinstance(value, os.PathLike) else value
    if isinstance(content, str):
        text = content.partition(",")[2] if content.startswith("data:") else content
        try:
            content = base64.b64decode("".join(text.split()), validate=True)
        except ValueError:
            raise DataError("is not base64; send the file's content, not its path or URL") from None
    if not isinstance(content, bytes):
        raise DataError("must be base64 text")
    _check_size(len(content))
    with _opened(content) as opened:
        most = MAX_IMAGE_PIXELS // _COPIES.get(opened.format or "", 1)
        if opened.width * opened.height > most or max(opened.size) > _LONGEST_SIDE:
            raise DataError(
                f"is over the limit of {most:,} pixels for {opened.format}, or of "
                f"{_LONGEST_SIDE:,} on a side; scale it down"
            )
        return base64.b64encode(content).decode()


def _validated(value: Any) -> str:
    try:
        return as_base64(value)
    except DataError as error:
        raise ValueError(str(error)) from None


Base64Image = Annotated[str, PlainValidator(_validated, json_schema_input_type=str)]


def decode(image: str) -> Image.Image:
    """Decode an image: turned as EXIF says, and on white where it is transparent.

    A very large one is scaled down a strip at a time, so that it is never held twice.
    """
    with _opened(base64.b64decode(image)) as opened:
        width, height = opened.size
        factor = math.ceil(math.sqrt(width * height / _MOST_DECODED))
        pixels = Image.new("RGB", (math.ceil(width / factor), math.ceil(height / factor)))
        rows = factor * max(1, _STRIP_PIXELS // (factor * width))
        for top in range(0, height, rows):
            strip = opened.crop((0, top, width, min(height, top + rows)))
            pixels.paste(_on_white(strip).reduce(factor), (0, top // factor))
        turned = pixels.getexif()
        turned[ExifTags.Base.Orientation] = opened.getexif().get(ExifTags.Base.Orientation, 1)
    ImageOps.exif_transpose(pixels, in_place=True)
    return pixels


def _on_white(pixels: Image.Image) -> Image.Image:
    if pixels.mode.startswith("I"):  # Pillow would clip 16 bits to 8, and not scale them.
        pixels = Image.fromarray((np.asarray(pixels) >> 8).clip(0, 255).astype(np.uint8))
    if pixels.has_transparency_data:
        white = Image.new("RGBA", pixels.size, "white")
        pixels = Image.alpha_composite(white, pixels.convert("RGBA"))
    return pixels.convert("RGB")


def for_llm(image: str) -> tuple[str, str]:
    """Return a media type and base64 that any LLM shows as `decode` does.

    Most images need no change.
    """
    with _opened(base64.b64decode(image)) as opened:
        kind = "JPEG" if opened.format == "MPO" else opened.format
        upright = opened.getexif().get(ExifTags.Base.Orientation, 1) == 1
        plain = opened.mode in ("RGB", "L") and not opened.has_transparency_data
    if not (upright and plain and kind in _READ_BY_LLMS):
        kind, buffer = "JPEG" if kind == "JPEG" else "PNG", io.BytesIO()
        decode(image).save(buffer, kind, quality=95)
        image = base64.b64encode(buffer.getvalue()).decode()
    return f"image/{kind.lower()}", image


def image_in(part: dict[str, Any]) -> tuple[str, str] | None:
    """Return the media type and the base64 of a message's part, if it holds an image and not a
    link.
    """
    match part:
        case {"image_url": {"url": str(url)}} if url.startswith("data:"):
            kind, _, data = url.removeprefix("data:").partition(";base64,")
            return kind, data
    return None


def shrunk(kind: str, image: str, longest_edge: int, most_pixels: int) -> tuple[str, str]:
    """Return a media type and base64 within these limits. A smaller image stays as it is."""
    with _opened(base64.b64decode(as_base64(image))) as opened:
        width, height = opened.size
    scale = min(longest_edge / max(width, height), (most_pixels / (width * height)) ** 0.5)
    if scale >= 1:
        return kind, image
    pixels, buffer = decode(image), io.BytesIO()
    pixels = pixels.resize((max(1, int(pixels.width * scale)), max(1, int(pixels.height * scale))))
    pixels.save(buffer, "JPEG", quality=90)
    return "image/jpeg", base64.b64encode(buffer.getvalue()).decode()


def _check_size(size: int) -> None:
    if size > MAX_IMAGE_BYTES:
        raise DataError(f"has {size:,} bytes, and the limit is {MAX_IMAGE_BYTES:,}; scale it down")


@contextmanager
def _opened(content: bytes) -> Iterator[Image.Image]:
    too_large = DataError(f"has more than the limit of {MAX_IMAGE_PIXELS:,} pixels; scale it down")
    try:
        with Image.open(io.BytesIO(content), formats=_FORMATS) as opened:
            if opened.width * opened.height > MAX_IMAGE_PIXELS:
                raise too_large
            yield opened
    except DataError:
        raise
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        raise DataError(f"is damaged, or is none of {', '.join(_FORMATS)}") from None
    except Exception as error:  # Each of Pillow's decoders fails in its own way.
        raise DataError(f"is damaged: {error}") from None

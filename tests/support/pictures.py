"""Made-up images."""

import base64
import io
import random

from PIL import Image, ImageDraw

from shotpick import Example

QUESTION = "Which colour?"
COLOURS = {"red": (220, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 220)}


def picture(colour, seed=0):
    """A coloured field with a bar on it, so that no two are equal and none is symmetric."""
    rng = random.Random(f"{colour}{seed}")
    image = Image.new("RGB", (48, 36), tuple(c + rng.randint(-25, 25) for c in COLOURS[colour]))
    ImageDraw.Draw(image).rectangle((0, 0, rng.randint(3, 12), rng.randint(3, 12)), "black")
    return image


def saved(image, format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def encoded(image, format="PNG", **options):
    return base64.b64encode(saved(image, format, **options)).decode()


def picture_rows(count, start=0):
    colours = [[*COLOURS][i % 3] for i in range(count)]
    return [
        Example(id=f"p{i}", input=QUESTION, image=saved(picture(colour, i)), output=colour)
        for i, colour in enumerate(colours, start)
    ]


def cut_off():
    """Its header is whole, and its pixels are not."""
    noise = Image.frombytes("RGB", (64, 64), random.Random(0).randbytes(64 * 64 * 3))
    return base64.b64encode(saved(noise, "JPEG")[:1500]).decode()

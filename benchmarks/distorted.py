"""A task of rating image quality, generated from pictures that are taken to be clean.

Each picture appears under several distortions, so kNN may return the same picture under others.
"""

import itertools
import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

QUESTION = "How blurred or noisy is this picture, from 0 to 1?"
PICTURES = slice(60, 130)  # The first 60 were in view while LSD was designed.
STRENGTHS = (0.2, 0.4, 0.6, 0.8, 1.0)
BLUR_RADIUS, NOISE_DEVIATION = 3, 20  # At a strength of 1, in pixels and in grey levels.


def distort(picture: Image.Image, kind: str, strength: float, rng: np.random.Generator):
    if kind == "blur":
        return picture.filter(ImageFilter.GaussianBlur(BLUR_RADIUS * strength))
    pixels = np.asarray(picture, float)
    pixels = pixels + rng.normal(0, NOISE_DEVIATION * strength, pixels.shape)
    return Image.fromarray(pixels.clip(0, 255).round().astype(np.uint8))


def generate(pictures: Path, out: Path, sizes: dict[str, int]) -> None:
    """Write a JSONL file of each size. No distorted picture is in two of them."""
    rng, total = np.random.default_rng(0), sum(sizes.values())
    sources = sorted(pictures.iterdir())[PICTURES]
    cases = list(itertools.product(sources, ("blur", "noise"), STRENGTHS))
    (out / "images").mkdir(parents=True, exist_ok=True)
    rows = []
    for place in rng.permutation(len(cases))[:total]:
        source, kind, strength = cases[place]
        name = f"{source.stem}-{kind}-{strength}"
        distort(Image.open(source).convert("L"), kind, strength, rng).save(
            out / (image := f"images/{name}.png")
        )
        rows.append({"id": name, "input": QUESTION, "image": image, "output": f"{strength:.2f}"})
    remaining = iter(rows)
    for part, count in sizes.items():
        lines = (json.dumps(row) + "\n" for row in itertools.islice(remaining, count))
        (out / f"{part}.jsonl").write_text("".join(lines))

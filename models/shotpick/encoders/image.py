"""An ONNX image encoder with SigLIP's preprocessing."""

import json
import zlib
from collections.abc import Sequence

import numpy as np
from PIL import Image

from shotpick.encoders.base import Encoder, EncoderFiles, unit_length
from shotpick.errors import EncoderError
from shotpick.runtime.arrays import Floats
from shotpick.runtime.device import Device, cpu_count, open_graph
from shotpick.values.images import decode


class ImageEncoder(Encoder):
    """An encoder of images, which it takes in base64."""

    chunk = 8

    def __init__(self, files: EncoderFiles, device: Device = "cpu") -> None:
        self.spec = files.spec
        settings = json.loads(files.preprocessor)
        if settings.get("do_center_crop") or "height" not in settings.get("size", {}):
            raise EncoderError(f"{self.spec.source} does not prepare images as SigLIP does")
        self._size = settings["size"]["width"], settings["size"]["height"]
        self._resample = Image.Resampling(settings.get("resample", Image.Resampling.BICUBIC))
        self._mean = np.array(settings["image_mean"], np.float32)
        self._spread = np.array(settings["image_std"], np.float32)
        self.session = open_graph(files.weights, device, threads=cpu_count())
        self.dimension = len(self._vector(Image.new("RGB", self._size)))

    def pixels(self, image: Image.Image) -> Floats:
        """Return the graph's input for one image: channels first."""
        scaled = np.asarray(image.resize(self._size, self._resample), np.float32) / 255
        return ((scaled - self._mean) / self._spread).transpose(2, 0, 1).astype(np.float32)

    def embed(self, items: Sequence[str]) -> tuple[Floats, list[bool]]:
        vectors = np.array([self._vector(decode(item)) for item in items], np.float32)
        return unit_length(vectors.reshape(-1, self.dimension)), [False] * len(items)

    def encode_outputs(self, texts: Sequence[str]) -> Floats:
        """Embed outputs.

        The graph reads no text, so an output is a signed hash of its runs of three letters.
        """
        vectors = np.zeros((len(texts), self.dimension), np.float32)
        for vector, text in zip(vectors, texts, strict=True):
            framed = f"^{text}$"
            for gram in [text, *(framed[i : i + 3] for i in range(len(text)))]:
                place, sign = divmod(zlib.crc32(gram.encode()), 2)
                vector[place % self.dimension] += 2 * sign - 1
        return unit_length(vectors)

    def _vector(self, image: Image.Image) -> Floats:
        feed = {"pixel_values": self.pixels(image)[None]}
        vector: Floats = self.session.run(["pooler_output"], feed)[0][0]
        return vector

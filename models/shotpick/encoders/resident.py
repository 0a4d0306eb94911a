"""The sentence encoder as a GPU serves it: half precision, and a few fixed shapes.

Each shape's tensors stay on the device, so that a CUDA graph can replay its run. The same code
runs on the CPU provider, which is how it is tested.
"""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import onnxruntime as ort

from shotpick.encoders.base import EncoderFiles, unit_length
from shotpick.encoders.transformer import TransformerEncoder
from shotpick.errors import DeviceError
from shotpick.runtime.arrays import Floats, Ints
from shotpick.runtime.device import Device, open_graph

logger = logging.getLogger("shotpick")

_ROWS = (1, 8, 32)
_SHORTEST = 32
_AGREEMENT = 0.999
_PROBES = ["Where is my order?", "The invoice for March shows 2 charges, and I expected one.", "a"]


class _Slot(NamedTuple):
    """The tensors of one shape, bound once."""

    inputs: dict[str, Any]
    output: Any
    binding: Any
    options: Any


class ResidentEncoder(TransformerEncoder):
    """A transformer whose tensors stay on the device, with one set for each shape of a run."""

    def __init__(self, files: EncoderFiles, device: Device, width: int, *, replayed: bool) -> None:
        """Open the encoder. `width` is that of its vectors, and `replayed` turns CUDA graphs on."""
        self._device, self._width, self._replayed = device, width, replayed
        self._slots: dict[tuple[int, ...], _Slot] = {}
        # A slot takes one run at a time, and a CUDA graph belongs to the thread that captured it.
        self._thread = ThreadPoolExecutor(1, "encoder")
        super().__init__(files, device)

    def shapes(self) -> list[tuple[int, int]]:
        """List every shape that a run can have, as rows and tokens."""
        lengths = {self._bucket(length) for length in range(1, self.spec.max_tokens + 1)}
        return [(rows, length) for length in sorted(lengths) for rows in _ROWS]

    def _open(self, files: EncoderFiles, device: Device) -> None:
        self.session = open_graph(files.weights, device, replayed=self._replayed)

    def _bucket(self, length: int) -> int:
        return min(max(_SHORTEST, 1 << (length - 1).bit_length()), self.spec.max_tokens)

    def _rows_per_run(self, length: int) -> int:
        return _ROWS[-1]

    def _shape(self, rows: int, length: int) -> tuple[int, int]:
        return next(size for size in _ROWS if size >= rows), self._bucket(length)

    def _run(self, feed: dict[str, Ints]) -> Floats:
        return self._thread.submit(self._run_bound, feed).result()

    def _run_bound(self, feed: dict[str, Ints]) -> Floats:
        if (shape := feed["input_ids"].shape) not in self._slots:
            self._slots[shape] = self._slot(feed)
        slot = self._slots[shape]
        for name, tensor in slot.inputs.items():
            tensor.update_inplace(feed[name])
        self.session.run_with_iobinding(slot.binding, slot.options)
        return np.array(slot.output.numpy())

    def _slot(self, feed: dict[str, Ints]) -> _Slot:
        shape, device = feed["input_ids"].shape, self._device
        inputs = {n: ort.OrtValue.ortvalue_from_numpy(a.copy(), device) for n, a in feed.items()}
        outputs = self.session.get_outputs()
        by_token = self._output == outputs[0].name and len(outputs[0].shape) == 3
        size = [*shape[: 1 + by_token], self._width]
        output = ort.OrtValue.ortvalue_from_shape_and_type(size, np.float32, device)
        binding, options = self.session.io_binding(), ort.RunOptions()
        for name, tensor in inputs.items():
            binding.bind_ortvalue_input(name, tensor)
        binding.bind_ortvalue_output(self._output, output)
        options.add_run_config_entry("gpu_graph_id", str(1 + len(self._slots)))
        return _Slot(inputs, output, binding, options)


def resident_encoder(files: EncoderFiles, device: Device) -> TransformerEncoder:
    """Open the quickest form that gives the CPU's vectors, also when its runs are replayed."""
    files = replace(files, int8=b"")
    exact = TransformerEncoder(files)
    wanted = exact.encode(_PROBES)

    def agrees(encoder: TransformerEncoder) -> bool:
        alone = [encoder.encode([text]) for text in _PROBES * 2]
        found = np.vstack([*alone, encoder.encode(_PROBES)])
        return bool(np.vecdot(found, np.tile(wanted, (3, 1))).min() > _AGREEMENT)

    def every_shape_agrees(encoder: ResidentEncoder) -> bool:
        """Capture each shape now, and replay it once: a capture during a reload could break."""
        words = exact.tokenize(" ".join(_PROBES))[0]
        for rows, length in encoder.shapes():
            for shift in (0, 1):
                ids = (words[shift:] * length)[:length]
                found = unit_length(encoder.pooled([ids] * rows))
                if not (found @ exact.encode_tokens([ids])[0]).min() > _AGREEMENT:
                    return False
        return True

    if not files.data and any(one.name == "attention_mask" for one in exact.session.get_inputs()):
        from shotpick.encoders.fusing import fused

        half = replace(files, weights=fused(files, half=True).SerializeToString())
        for replayed in (True, False):
            try:
                found = ResidentEncoder(half, device, exact.dimension, replayed=replayed)
                if every_shape_agrees(found) and agrees(found):
                    return found
                why = "its vectors differ from the CPU's"
            except Exception as error:  # ONNX Runtime raises bare Exceptions.
                why = str(error)
            logger.info("not using half precision%s: %s", " with CUDA graphs" * replayed, why)
    if not agrees(plain := TransformerEncoder(files, device)):
        raise DeviceError("the encoder gives other vectors on the GPU than on the CPU; use cpu")
    return plain

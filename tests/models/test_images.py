"""Images: decoding, preprocessing, files and messages."""

import base64
import io
import json
import struct
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import torch
import transformers
from PIL import Image

from shotpick import DataError, Example, RequestError, Selector, read_examples
from shotpick.encoders import open_encoder
from shotpick.values.images import decode, for_llm
from shotpick_training.encoders.in_torch import fetch_or_export_encoder
from support.pictures import QUESTION, cut_off, encoded, picture, picture_rows, saved
from support.rows import ids, write_rows

RED = picture("red")


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(RED.rotate(90, expand=True), "JPEG", exif=exif, quality=100, subsampling=0)


def claiming(width, height):
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    real = saved(RED)
    return real[:12] + header + struct.pack(">I", zlib.crc32(header)) + real[33:]


@pytest.fixture(scope="module")
def selector(image_bundle):
    return Selector.load(image_bundle)


def test_vectors_match_the_original_model_and_its_preprocessing(siglip):
    encoder = open_encoder(fetch_or_export_encoder(str(siglip), images=True))
    photo = Image.effect_mandelbrot((301, 177), (-2, -1, 1, 1), 50).convert("RGB")
    pixels = transformers.SiglipImageProcessorPil.from_pretrained(siglip)(
        photo, return_tensors="pt"
    )
    assert encoder.pixels(photo) == pytest.approx(pixels.pixel_values[0].numpy(), abs=1e-6)
    with torch.no_grad():
        wanted = transformers.AutoModel.from_pretrained(siglip)(**pixels).pooler_output[0]
    assert encoder.encode([encoded(photo)])[0] == pytest.approx(wanted / wanted.norm(), abs=1e-5)


@pytest.mark.parametrize(
    ("image", "wanted"),
    [
        (turned(), RED),
        (encoded(RED.convert("CMYK"), "JPEG", quality=100), RED),
        (encoded(RED, "TIFF"), RED),
        (encoded(RED.convert("L")), RED.convert("L")),
        (encoded(Image.fromarray(np.asarray(RED.convert("L"), np.uint16) * 257)), RED.convert("L")),
        (encoded(Image.new("RGBA", (9, 9), (0, 0, 0, 0))), Image.new("RGB", (9, 9), "white")),
        (encoded(Image.new("P", (9, 9)), transparency=0), Image.new("RGB", (9, 9), "white")),
    ],
    ids=["exif", "cmyk", "tiff", "grey", "16 bits", "alpha", "palette"],
)
def test_the_encoder_and_the_llm_see_what_a_person_sees(image, wanted):
    kind, sent = for_llm(image)
    naive = Image.open(io.BytesIO(base64.b64decode(sent)))
    assert kind == Image.MIME[naive.format] in ("image/png", "image/jpeg")
    for seen in (decode(image), naive.convert("RGB")):
        assert np.abs(np.asarray(seen, int) - np.asarray(wanted.convert("RGB"))).mean() < 4


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (None, "is required"),
        ("/etc/hostname.png", "not base64"),
        ("http://127.0.0.1/a.png", "not base64"),
        (b"%PDF-1.7", "is damaged, or is none of"),
        (cut_off(), "is damaged: image file is truncated"),
        (claiming(9000, 9000), "50,000,000 pixels"),
        (claiming(90_000, 90_000), "50,000,000 pixels"),
        (saved(RED) + bytes(8 << 20), "the limit is 8,388,608"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_image_is_refused(selector, image, message):
    with pytest.raises(RequestError, match=f"image: .*{message}"):
        selector.select(QUESTION, image=image)


def test_a_pool_has_images_throughout_or_not_at_all(selector, knn_bundle):
    with pytest.raises(DataError, match="the image of example 'a' is required"):
        selector.edited(add=[Example(id="a", input="x", output="y")])
    with pytest.raises(RequestError, match="have no images"):
        Selector.load(knn_bundle).select("x", image=saved(RED))


def test_the_policy_picks_by_image_and_excludes_by_its_bytes(selector):
    for row in picture_rows(9, start=100):
        shown = selector.select(QUESTION, image=row.image).demonstrations
        assert {demonstration.output for demonstration in shown} == {row.output}
    own = selector.pool.get("p0").image
    assert "p0" in ids(selector.select(QUESTION, image=own, min_shots=15))
    others = ids(selector.select(QUESTION, image=own, min_shots=45, exclude_query=True))
    assert len({*others} - {"p0"}) == len(others) == 44


def test_messages_interleave_images_and_text(selector):
    query = encoded(RED)
    text, openai, anthropic = (
        selector.select(QUESTION, image=f"data:image/png;base64,{query}", max_shots=1, format=form)
        for form in ("text", "messages", "anthropic")
    )
    asked, shown = f"Input: {QUESTION}\nOutput:", text.demonstrations[0].image
    assert text.prompt == f"<image>\n{asked} red\n\n<image>\n{asked}"

    def turns(part):
        user = [[part(image), {"type": "text", "text": asked}] for image in (shown, query)]
        said = zip(("user", "assistant", "user"), (user[0], "red", user[1]), strict=True)
        return [{"role": role, "content": content} for role, content in said]

    assert openai.messages == turns(
        lambda data: {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
    )
    source = {"type": "base64", "media_type": "image/png"}
    assert anthropic.messages == turns(lambda d: {"type": "image", "source": {**source, "data": d}})


def test_files_give_images_by_path_or_by_content(tmp_path):
    RED.save(tmp_path / "a b.png")
    (tmp_path / "a.csv").write_text("Image,Label\na b.png,red\n")
    write_rows(tmp_path / "a.jsonl", [{"image": encoded(RED), "output": "red"}])
    rows = [{"image": {"bytes": saved(RED), "path": None}, "label": "red"}]
    pyarrow.parquet.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    parts = [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{encoded(RED)}"}}]
    asked = {"role": "user", "content": [*parts, {"type": "text", "text": "See the image."}]}
    chat = {"messages": [asked, {"role": "assistant", "content": "red"}]}
    (tmp_path / "chat.jsonl").write_text(json.dumps(chat))
    wanted = [Example(input="See the image.", output="red", image=tmp_path / "a b.png")]
    for name in ("a.csv", "a.jsonl", "a.parquet", "chat.jsonl"):
        assert read_examples(tmp_path / name) == wanted


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("gone.png", "not a file"),
        ("https://a.test/b", "URL"),
        (cut_off(), "damaged"),
        (7, "base64"),
    ],
    ids=["missing", "url", "cut off", "number"],
)
def test_a_bad_image_in_a_file_is_named_by_its_line(tmp_path, cell, message):
    rows = [*picture_rows(1), {"input": "q", "output": "a", "image": cell}]
    with pytest.raises(DataError, match=f'line 2: "image" .*{message}'):
        read_examples(write_rows(tmp_path / "a.jsonl", rows))

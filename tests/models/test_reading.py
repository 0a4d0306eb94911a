import pytest

from shotpick import DataError, read_examples

GOOD = b'{"id": "a", "input": "caf\xc3\xa9", "output": "007"}\n'


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"input": "x", "output": }', "not valid JSON"),
        (b'["x", "y"]', "not an object"),
        (b'{"input": "x"}', '"output" is missing'),
        (b'{"input": 3, "output": 1}', '"input" must be text'),
        (b'{"input": " ", "output": 1}', '"input" is empty'),
        (b'{"input": "x", "output": NaN}', "NaN"),
        (b'{"input": "\\ud800", "output": 1}', "surrogate"),
        (b'{"input": "caf\xe9", "output": 1}', "UTF-8"),
        (b'{"id": "a", "input": "x", "output": 1}', "id 'a' is already used"),
        (b'{"input": "x", "output": ' + b"[" * 40 + b"]" * 40 + b"}", "nested"),
        (b"[" * 100_000, "nested"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_malformed_row_is_reported_with_file_and_line(tmp_path, line, message):
    path = tmp_path / "rows.jsonl"
    path.write_bytes(GOOD + b"\n" + line + b"\n" + GOOD)
    with pytest.raises(DataError, match=f"rows.jsonl, line 3: .*{message}"):
        read_examples(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_files_as_editors_save_them(tmp_path, encoding, newline):
    lines = [GOOD.decode().strip(), "", '{"id": 7, "input": "a\u2028b", "output": false}']
    path = tmp_path / "rows.jsonl"
    path.write_bytes(newline.join(lines).encode(encoding))
    found = [(e.id, e.input, e.output) for e in read_examples(path)]
    assert found == [("a", "café", "007"), ("7", "a\u2028b", False)]


def test_missing_and_empty_files(tmp_path):
    with pytest.raises(DataError, match="No such file"):
        read_examples(tmp_path / "rows.jsonl")
    (tmp_path / "rows.jsonl").write_text("\n")
    with pytest.raises(DataError, match="no examples"):
        read_examples(tmp_path / "rows.jsonl")

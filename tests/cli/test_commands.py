import socket

import pytest

from support.rows import topic_rows, write_rows
from support.servers import shotpick


def test_index_then_select_with_a_template_as_a_shell_passes_it(tmp_path, encoder):
    rows = write_rows(tmp_path / "rows.jsonl", [{"input": {"q": "dog"}, "output": [1]}])
    options = ["--encoder", encoder, "--template", r"Q: {q}\nA: {output}"]
    assert shotpick("index", rows, "--out", tmp_path / "b", *options).returncode == 0
    assert (
        shotpick("select", tmp_path / "b", '{"q": "cat"}').stdout
        == "Q: dog\nA: [1]\n\nQ: cat\nA:\n"
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("index bad.jsonl --out b", "bad.jsonl, line 2"),
        ("train bad.jsonl --out b --llm none", "bad.jsonl, line 2"),
        ("index mixed.jsonl --out b", "mixed.jsonl, line 2"),
        ("index good.jsonl --out good.jsonl", "is not a bundle"),
        ("index good.jsonl --out b --template {input}", "{output}"),
        ("train good.jsonl --out b --llm gpt", "unknown LLM"),
        ("select . query", "has no manifest.json"),
        ("select BUNDLE query --max-shots 999", "max_shots"),
        ("serve BUNDLE --device cuda", "cannot use cuda"),
        ("serve BUNDLE BUNDLE", "two bundles are named"),
        ("serve BUNDLE --port BUSY", "cannot listen"),
    ],
)
def test_errors_name_the_cause_and_show_no_traceback(tmp_path, knn_bundle, arguments, message):
    good = topic_rows(20)
    write_rows(tmp_path / "good.jsonl", good)
    write_rows(tmp_path / "bad.jsonl", [good[0], {"input": "no output"}])
    write_rows(tmp_path / "mixed.jsonl", [good[0], {"input": {"a": 1}, "output": 1}])
    with socket.create_server(("127.0.0.1", 0)) as busy:
        values = {"BUNDLE": knn_bundle, "BUSY": busy.getsockname()[1]}
        done = shotpick(*(values.get(word, word) for word in arguments.split()), cwd=tmp_path)
    assert done.returncode == 1
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert not (tmp_path / "b").exists()

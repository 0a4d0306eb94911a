import json
import subprocess

import psutil
import pyarrow.parquet
import pytest

from shotpick import Selector
from shotpick_cli.batching import writers
from support.rows import alike, topic_rows, write_rows
from support.servers import COMMAND, Server, shotpick, wait_for


def lines(path):
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]]


@pytest.fixture(scope="module")
def queries(tmp_path_factory):
    rows = [{"id": row.id, "query": row.input} for row in topic_rows(4000, seed=8)]
    rows[300]["max_shots"] = -1
    return write_rows(tmp_path_factory.mktemp("batch") / "queries.jsonl", rows)


@pytest.fixture(scope="module")
def expected(queries, trained_bundle):
    out = queries.with_name("expected.jsonl")
    assert (
        shotpick("batch", trained_bundle, queries, "--out", out, "--min-shots", 3).returncode == 3
    )
    return out


def same_files(out, expected):
    rejects = [path.with_suffix(".rejects.jsonl").read_bytes() for path in (out, expected)]
    return out.read_bytes() == expected.read_bytes() and rejects[0] == rejects[1]


def test_lines_are_the_server_s_responses_in_input_order(queries, expected, trained_bundle):
    asked, found = lines(queries), lines(expected)
    assert [line["row"] for line in found] == [n for n in range(1, 4001) if n != 301]
    with Server(trained_bundle) as server:
        for line in found[::40]:
            row = asked[line.pop("row") - 1]
            assert line.pop("id") == row["id"]
            assert alike(line, server.select(row["query"], min_shots=3).json())


def test_two_dask_workers_write_the_same_bytes(queries, expected, trained_bundle, tmp_path):
    options = ["--out", tmp_path / "out.jsonl", "--min-shots", 3, "--workers", 2]
    done = shotpick("batch", trained_bundle, queries, *options)
    assert done.returncode == 3, done.stderr
    assert same_files(tmp_path / "out.jsonl", expected)


def test_a_running_scheduler_writes_the_same_bytes(queries, expected, trained_bundle, tmp_path):
    from shotpick_cli.batching.runners import _local_cluster

    with _local_cluster(1) as cluster:
        options = ["--min-shots", 3, "--scheduler", cluster.scheduler_address]
        shotpick("batch", trained_bundle, queries, "--out", tmp_path / "out.jsonl", *options)
    assert same_files(tmp_path / "out.jsonl", expected)


@pytest.mark.parametrize(("shots", "note"), [("3", "Resuming after"), ("2", "Starting again")])
def test_a_killed_job_goes_on(queries, expected, trained_bundle, tmp_path, shots, note):
    out, spool = tmp_path / "out.jsonl", tmp_path / "out.jsonl.partial"
    arguments = ["batch", trained_bundle, queries, "--out", out, "--min-shots"]
    with subprocess.Popen([*COMMAND, *arguments, shots]) as first:
        wait_for(
            lambda: (
                spool.exists()
                and '"rejected": 1' in "".join(p.read_text() for p in spool.glob("*.json"))
            )
        )
        psutil.Process(first.pid).suspend()
        assert "another job is writing" in shotpick(*arguments, shots).stderr
        first.kill()
    assert not out.exists()
    with (spool / "responses").open("a") as file:
        file.write('{"half a line')
    assert note in shotpick(*arguments, 3).stderr
    assert same_files(out, expected)
    assert not spool.exists()


def test_bad_rows_are_rejected_with_reasons_and_the_rest_go_on(knn_bundle, tmp_path):
    table = "Question;max_shots;team\ndog;1;a\n;;b\ncat;many;c\npear;;d;stray\nsaw {x};;\n"
    (tmp_path / "q.csv").write_text(table, "utf-16")
    done = shotpick("batch", knn_bundle, "q.csv", "--out", "out.parquet", cwd=tmp_path)
    assert (done.returncode, "Rejected 3 rows" in done.stdout) == (3, True)
    first, last = pyarrow.parquet.read_table(tmp_path / "out.parquet").to_pylist()
    assert (first["row"], len(first["demonstrations"]), first["metadata"]) == (
        2,
        1,
        '{"team": "a"}',
    )
    assert last["prompt"] == Selector.load(knn_bundle).select("saw {x}").prompt
    rejects = lines(tmp_path / "out.rejects.jsonl")
    assert [(reject["row"], reject["reason"][:19]) for reject in rejects] == [
        (3, "the input cell is e"),
        (4, '"max_shots" must be'),
        (5, "cell 4 has no heade"),
    ]
    assert rejects[1]["content"]["Question"] == "cat"


def test_an_openai_batch_file(knn_bundle, tmp_path):
    write_rows(tmp_path / "q.jsonl", [{"id": "a", "query": "dog"}] * 2 + [{"query": "oslo"}])
    options = ["--format", "openai-batch", "--model", "m", "--body", '{"temperature": 0}']
    done = shotpick("batch", knn_bundle, "q.jsonl", "--out", "up.jsonl", *options, cwd=tmp_path)
    assert done.returncode == 0
    found = lines(tmp_path / "up.jsonl")
    assert [line["custom_id"] for line in found] == ["a", "a#row-2", "row-3"]
    messages = Selector.load(knn_bundle).select("dog", format="messages").messages
    assert found[0] == {
        "custom_id": "a",
        "method": "POST",
        "url": "/v1/chat/completions",
        "body": {"model": "m", "temperature": 0, "messages": messages},
    }


@pytest.mark.parametrize(("limit", "value"), [("OPENAI_REQUESTS", 4), ("OPENAI_BYTES", 450)])
def test_openai_files_are_split_at_the_limits(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(writers, limit, value)
    spool = write_rows(tmp_path / "spool", [{"row": n, "messages": []} for n in range(10)])
    out = tmp_path / "up.jsonl"
    files = writers.choose_writer(out, "openai-batch", {"model": "m"})(spool, out)
    assert [path.name for path in files] == [f"up-0000{n}.jsonl" for n in (1, 2, 3)]
    assert [line["custom_id"] for f in files for line in lines(f)] == [
        f"row-{n}" for n in range(10)
    ]
    assert max(path.stat().st_size for path in files) <= 450


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--out q.jsonl", "is the input"),
        ("--out o.csv", "use .jsonl"),
        ("--out o --format openai-batch", "needs --model"),
        ("--out o --max-shots 999", "max_shots"),
    ],
)
def test_a_wrong_job_is_refused_before_it_starts(knn_bundle, tmp_path, options, message):
    write_rows(tmp_path / "q.jsonl", [{"query": "dog"}])
    done = shotpick("batch", knn_bundle, "q.jsonl", *options.split(), cwd=tmp_path)
    assert (done.returncode, message in done.stderr) == (1, True)
    assert [path.name for path in tmp_path.iterdir()] == ["q.jsonl"]

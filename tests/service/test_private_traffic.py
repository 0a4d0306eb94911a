"""What a server records is masked, and only its owner can read it."""

import json
import random
import string

from support.servers import client_of
from support.shop import shop_log


def all_that_is_stored(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return b"".join(path.read_bytes() for path in files if "topics" not in path.parent.parts)


def test_no_secret_in_any_field_reaches_a_store_or_a_proposal(operate, store, encoder, tmp_path):
    from shotpick import build_index

    build_index(shop_log(6), tmp_path / "topics", encoder=str(encoder))
    client, rng, planted = client_of(http := operate(**store)), random.Random(0), []

    def secret():
        planted.append("".join(rng.choices(string.ascii_letters, k=12)) + str(rng.randrange(999)))
        return planted[-1]

    for _ in range(10):
        parts = [
            {"type": "text", "text": f"refund {secret()} for Hannah Weiss"},
            {"type": "image_url", "image_url": {"url": f"https://example.org/{secret()}.png"}},
            {"type": "file", "file": {"file_data": secret()}},
        ]
        arguments = json.dumps({"ref": secret(), "for": "Hannah Weiss"})
        function = {"name": "find_order", "arguments": arguments}
        call = {"id": secret(), "type": "function", "function": function}
        messages = [
            {"role": "user", "name": secret(), "content": parts},
            {"role": "assistant", "reasoning_content": secret(), "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": f"<a>{secret()}</a>"},
            {"role": "assistant", "content": f"Is it {secret()}?"},
            {"role": "user", "content": f"no, {secret()}"},
        ]
        client.select(messages)
        correction = {"name": "refund", "arguments": {"to": planted[-1], "why": [secret()]}}
        client.feedback(
            client.select(messages).selection_id, 0, answer=secret(), correction=correction
        )
    example = client.proposals()[0]["example"]
    assert example["input"] == "no, " + example["output"]["arguments"]["to"]
    shown = json.dumps([client.proposals(), client.recorded_queries()], default=str).encode()
    http.stop()
    stored = all_that_is_stored(tmp_path)
    assert b"for <" in stored
    assert [value for value in [*planted, "Weiss"] if value.encode() in stored + shown] == []


def test_a_correction_keeps_its_form_and_repeating_a_word_does_not_free_it(operate):
    client = client_of(operate([{"input": "count parcels", "output": "SELECT n FROM Zorblax"}]))
    for query in ["SELECT COUNT(*) FROM orders", "ls -la /var/log", "DELETE FROM Zorblax"] * 3:
        client.feedback(client.select("orders of Quillbrand").selection_id, 0, correction=query)
        example = client.proposals()[-1]["example"]
        assert (example["input"], example["output"]) == ("orders of <name_1>", query)


def test_keep_values_records_traffic_as_it_is(operate):
    client = client_of(operate(keep_values=True))
    client.feedback(client.select("I am Hannah").selection_id, 0, correction="Weiss")
    assert [(o.question["input"], o.correction) for o in client.export_outcomes()] == [
        ("I am Hannah", "Weiss")
    ]


def test_state_files_are_for_their_owner_alone(operate, tmp_path):
    (state := tmp_path / "state").mkdir()
    (state / "edits.sqlite").touch(0o644)
    client = client_of(operate())
    client.add([{"input": "a", "output": "b"}])
    client.feedback(client.select("a").selection_id, 1)
    modes = {path.name: path.stat().st_mode & 0o777 for path in state.iterdir() if path.is_file()}
    assert {"edits.sqlite", "outcomes-topics.sqlite-wal"} <= modes.keys()
    assert {*modes.values()} == {0o600}

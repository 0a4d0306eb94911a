"""Recorded queries, for `shotpick label`; and what the service shows of predictions."""

from shotpick import read_examples
from support.rows import topic_rows
from support.servers import ADMIN_KEY, client_of, metric


def test_a_sheet_is_made_from_a_namespace_s_own_recorded_queries(
    operate, store, cli, encoder, tmp_path
):
    http = operate(topic_rows(60), **store)
    shared, own = client_of(http), client_of(http, "acme")
    queries = [row.input for row in topic_rows(6, seed=4)]
    shared.feedback(shared.select_many(queries)[0].selection_id, 1)
    own.select("write to ada@example.org")
    assert sorted(query["input"] for query in shared.recorded_queries()) == sorted(queries)
    assert own.recorded_queries() == [{"input": "write to <email_1>"}]
    assert http.get("/selectors/topics/queries", headers={"Authorization": ""}).status_code == 401
    options = ["--api-key", ADMIN_KEY, "--encoder", encoder, "--count", 3]
    cli("label", http.base_url, "--out", tmp_path / "sheet.csv", *options)
    rows = read_examples(tmp_path / "sheet.csv")
    assert (len(rows), {row.input for row in rows[:3]} < {*queries}) == (63, True)
    assert metric(http, 'shotpick_confidence_count{selector="topics"}') == 7
    assert metric(http, 'shotpick_out_of_scope_total{selector="topics"}') >= 1
    http.stop()

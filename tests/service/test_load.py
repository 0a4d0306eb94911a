from concurrent.futures import ThreadPoolExecutor

from support.servers import wait_for


def hold(http, valve, threads):
    """Start a selection, and return once it is stuck in inference."""
    valve.close()
    valve.batches.clear()
    stuck = threads.submit(http.post, "/select", json={"query": "stuck"})
    wait_for(lambda: valve.batches)
    return stuck


def test_probes_answer_while_a_selection_is_stuck(serve_here, valve):
    http = serve_here()
    with ThreadPoolExecutor() as threads:
        stuck = hold(http, valve, threads)
        assert [http.get(p).status_code for p in ("/healthz", "/readyz", "/metrics")] == [200] * 3
        assert not stuck.done()
        valve.open()
        assert stuck.result().status_code == 200

"""Every route of the OpenAPI schema, with each kind of key."""

import time
import zlib

import pytest

from shotpick import AuthenticationError, Client, NotFoundError
from shotpick_service.outcomes.selection_id import id_at
from shotpick_service.web.keys import make_key
from support.servers import ADMIN_KEY, client_of

AT = "/selectors/{name}"
PROBES = {"GET /healthz", "GET /readyz", "GET /metrics"}
SHARED = {"POST /select", "POST /select/batch", "GET /access", "GET /selectors", f"GET {AT}"} | {
    f"GET {AT}/{part}" for part in ("examples", "examples/{id}", "metadata", "export", "versions")
}
CALLS = {f"GET /calls{part}" for part in ("", "/summary", "/export", "/{id}")}
OWN = {"POST /feedback", f"GET {AT}/proposals/dismissed", *CALLS} | {
    f"GET {AT}/{part}"
    for part in ("outcomes", "outcomes/export", "queries", "proposals", "audit", "audit/fine")
}


def calls(http, secret_id):
    """Each route's name, with a request for the shared pool and one for the namespace `acme`."""
    for path, methods in http.get("/openapi.json").json()["paths"].items():
        for method, operation in methods.items():
            url = path.format(
                name="topics",
                version="0" * 16,
                file="manifest.json",
                namespace="acme",
                id=secret_id if "proposals" in path else "own",
            )
            asked = {"query": "secret"}
            shared, spaced = (
                {
                    "/select": one,
                    "/select/batch": {"requests": [one]},
                    "/feedback": {"selection_id": secret_id, "score": 1},
                }.get(path, {})
                for one in (asked, asked | {"namespace": "acme"})
            )
            names = [parameter["name"] for parameter in operation.get("parameters", ())]
            within = "?namespace=acme" * ("namespace" in names and "{namespace}" not in path)
            yield f"{method.upper()} {path}", (method, url, shared), (method, url + within, spaced)


@pytest.mark.parametrize("read_key", [None, "read"])
def test_no_route_is_open_by_accident(operate, read_key):
    http = operate(api_key=read_key)
    acme = client_of(http, "acme")
    acme.add([{"id": "own", "input": "classified", "output": "x", "metadata": {"classified": 1}}])
    secret_id = acme.select("classified query").selection_id
    acme.feedback(secret_id, 0, correction="classified answer")
    before = http.get("/selectors/topics/outcomes/export?namespace=acme").text
    allowed = {
        "": PROBES if read_key else PROBES | SHARED,
        "guess": PROBES if read_key else PROBES | SHARED,
        make_key(ADMIN_KEY, "rival"): PROBES | SHARED | OWN,
        make_key(ADMIN_KEY, "rival", write=True): None,
    }
    for key, wanted in allowed.items():
        headers, passed = {"Authorization": f"Bearer {key}".strip()}, set()
        for name, shared, spaced in calls(http, secret_id):
            first, second = (
                http.request(method, url, json=body, headers=headers)
                for method, url, body in (shared, spaced)
            )
            assert "classified" not in first.text + second.text, name
            assert shared == spaced or second.status_code == (403 if "." in key else 401), name
            passed |= {name} if first.status_code not in (401, 403) else set()
        whole = {
            name for name in passed if name.endswith(("reload", "purge", "traffic", "default"))
        }
        assert passed == (wanted or passed - whole)
    if read_key:
        headers = {"Authorization": "Bearer read"}
        passed = {
            name
            for name, (method, url, body), _ in calls(http, "none")
            if http.request(method, url, json=body, headers=headers).status_code != 401
        }
        assert passed == PROBES | SHARED | OWN | {
            f"GET {AT}/traffic",
            f"GET {AT}/versions/{{version}}/{{file}}",
        }
    assert acme.get("own").input == "classified"
    assert http.get("/selectors/topics/outcomes/export?namespace=acme").text == before


def test_a_server_with_no_keys_shows_no_recorded_query(serve_here, tmp_path):
    client = Client(str(serve_here(record=True, state_dir=tmp_path).base_url))
    assert client.select("dog cat").selection_id
    for call in (client.export_outcomes, client.proposals):
        with pytest.raises(AuthenticationError, match="SHOTPICK_API_KEY"):
            call()


def test_a_changed_selection_id_is_refused(operate, store):
    client = client_of(operate(**store))
    genuine = client.select("dog cat").selection_id
    body, signature = genuine.split(".")
    for changed in (id_at(time.time() + 1e10) + body[11:], body[:11] + "0" * 12 + body[23:]):
        for forged in (f"{changed}.{signature}", f"{changed}{zlib.crc32(changed.encode()):08x}"):
            with pytest.raises(NotFoundError):
                client.feedback(forged, 1)
    assert client_of(operate(**store)).feedback(genuine, 1)["version"]


def test_a_request_that_finds_nothing_is_told_what_exists(operate):
    rows = [{"input": "dog", "output": "x", "metadata": {"channel": "email", "vip": True}}]
    http = operate(rows, api_key="read")
    client_of(http, "acme").add([{"input": "cat", "output": "y", "metadata": {"channel": "fax"}}])

    def warned(key=ADMIN_KEY, **options):
        answer = http.post(
            "/select", json={"query": "dog", **options}, headers={"Authorization": f"Bearer {key}"}
        )
        return " ".join(answer.json().get("warnings", ()))

    assert warned(filter={"channel": "Email"}).endswith('its values include ["email"]')
    assert warned(filter={"vip": "true"}).endswith("include [true]")
    assert "'acme'" in warned(namespace="acmee")
    assert warned("read", namespace="acmee").endswith("only the shared pool was used")
    assert warned(make_key(ADMIN_KEY, "new")) == warned(namespace="acme") == ""

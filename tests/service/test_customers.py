"""Customers, feedback, proposals and traffic on two replicas, against a plain model."""

import random

import pytest

from shotpick import NotFoundError
from shotpick.bundle import read_manifest
from support.servers import client_of, wait_for

SPACES = ["", "acme", "bolt"]
QUESTIONS, REGIONS = ["dog cat", "pear plum"], ["us", "eu"]
STEPS = [
    "add",
    "replace",
    "remove",
    "correct",
    "correct",
    "resend",
    "accept",
    "accept",
    "dismiss",
] * 8
STEPS += ["split", "default", "build", "restart", "purge", "delete namespace"] * 2


class Model:
    """Each pool as id -> (question, region, answer). An answer names who wrote it."""

    def __init__(self, rows):
        shared = {
            row["id"]: (row["input"], row["metadata"]["region"], row["output"]) for row in rows
        }
        self.pools = {"": shared, "acme": {}, "bolt": {}}
        self.open, self.sent = {}, {}

    def visible(self, space):
        return self.pools[""] | self.pools[space]

    def rivals(self, space, row):
        return [n for n, old in self.visible(space).items() if old[:2] == row[:2] and old != row]


def test_nothing_changes_unnamed_and_nothing_crosses(operate, make_bundle, store, tmp_path):
    seed = len(store)  # Each store gets a sequence of its own.
    rows = [
        {"id": q[0] + r, "input": q, "output": f"{r} by nobody", "metadata": {"region": r}}
        for q in QUESTIONS
        for r in REGIONS
    ]
    rng, model, folder = random.Random(seed), Model(rows), make_bundle(rows, tmp_path / "topics")
    replicas, versions = [operate(**store) for _ in range(2)], [read_manifest(folder).version]
    answering = {*versions}
    client_of(replicas[0]).make_default(versions[0])
    for number, step in enumerate(rng.sample(STEPS, len(STEPS))):
        which, space = rng.randrange(2), rng.choice(SPACES)
        admin, client = client_of(replicas[which]), client_of(replicas[which], space)
        row = question, region, answer = (
            rng.choice(QUESTIONS),
            rng.choice(REGIONS),
            f"{number} by {space or 'nobody'}",
        )
        own = model.pools[space]
        mine = [name for name, (owner, _) in model.open.items() if owner == space]
        if step in ("add", "replace"):
            name = rng.choice(["x", "y", "deu"])
            for rival in {*model.rivals(space, row)} - {name} if step == "replace" else ():
                own.pop(rival) if rival in own else own.update({rival: row})
            own[name] = row
            example = {
                "id": name,
                "input": question,
                "output": answer,
                "metadata": {"region": region},
            }
            client.add([example], replace_answers=step == "replace")
        elif step == "remove" and own:
            client.remove(name := rng.choice(sorted(own)))
            del own[name]
        elif step == "correct":
            name = client.select(question, filter={"region": region}).selection_id
            client_of(replicas[1 - which], space).feedback(name, 0, correction=answer)
            model.open[name] = model.sent[name] = space, row
        elif step == "resend" and model.sent:
            name, (owner, sent) = rng.choice(sorted(model.sent.items()))
            if space not in ("", owner):
                for call in (client.accept, client.dismiss, lambda n, c=client: c.feedback(n, 1)):
                    with pytest.raises(NotFoundError):
                        call(name)
            admin.feedback(name, 0, correction=sent[2])
        elif step == "accept" and mine:
            _, row = model.open.pop(name := rng.choice(mine))
            rivals, accepted = model.rivals(space, row), client.accept(name)
            assert sorted(accepted) == sorted(rivals) or not rivals
            own |= dict.fromkeys(accepted, row)
        elif step == "dismiss" and mine:
            client.dismiss(name := rng.choice(mine))
            del model.open[name]
        elif step == "split":
            answering = {*rng.sample([*versions, "knn"], 2)}
            admin.set_traffic(dict.fromkeys(answering, 1))
        elif step == "default":
            answering = {rng.choice(versions)}
            admin.make_default(*answering)
        elif step == "build":
            versions.append(
                read_manifest(make_bundle(rows, folder, max_shots=5 + number % 50)).version
            )
        elif step == "restart":
            replicas[which].stop()
            replicas[which] = operate(**store)
        elif step == "purge":
            admin.purge()
        elif step == "delete namespace" and space and (own or mine):
            client.delete_namespace(space)
            own.clear()
            model.open = {name: one for name, one in model.open.items() if one[0] != space}

        def agrees(http, space, answering=answering):
            at, asked = "/selectors/topics", {"namespace": space} if space else {}
            listed = http.get(f"{at}/examples", params=asked).json()["examples"]
            selection = http.post(
                "/select", json={"query": "dog", "max_shots": 64, "record": False, **asked}
            )
            proposals = http.get(f"{at}/proposals", params=asked)
            seen = (
                selection.text
                + proposals.text
                + http.get(f"{at}/outcomes/export", params=asked).text
            )
            assert not any(f"by {other}" in seen for other in SPACES[1:] if other != space)
            assert {p["id"] for p in proposals.json()["proposals"]} == {
                n for n, one in model.open.items() if one[0] == space
            }
            return (
                {e["id"]: (e["input"], e["metadata"]["region"], e["output"]) for e in listed}
                == model.pools[space]
                and {d["output"] for d in selection.json()["demonstrations"]}
                == {row[2] for row in model.visible(space).values()}
                and selection.json()["version"] in answering
            )

        def settled(which=which, number=number):  # The other replica may lag, and is often left to.
            return all(
                agrees(http, s)
                for http in (replicas if number % 5 == 0 else [replicas[which]])
                for s in SPACES
            )

        wait_for(settled, 10)
    for http in replicas:
        http.stop()

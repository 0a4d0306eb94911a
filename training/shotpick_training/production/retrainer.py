"""`retrain`: from a server's live pool and outcomes to a new version of its bundle."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from shotpick import Client, Example, ExampleFile, Request, Selector
from shotpick.bundle import Bundle, check_destination, write_bundle
from shotpick.bundle.publish import staged
from shotpick.errors import expect
from shotpick.progress import SILENT, Progress
from shotpick.schema.outcome import GOOD, Outcome
from shotpick_training.data.experience import Experience, Logged
from shotpick_training.llm.meter import Usage
from shotpick_training.production.comparison import Comparison, compare, predicted_scores
from shotpick_training.settings import TrainSettings
from shotpick_training.summary import Summary
from shotpick_training.trainer import Trained, train

_HELD_SHARE, _MOST_HELD = 0.15, 300
_LATEST = 20_000  # Outcomes that are learned from.
_FRESH = {"encoder", "tune_encoder", "encoder_layers", "encoder_prompt", "precision", "picks"}


@dataclass(frozen=True)
class Retrained:
    """What retraining has found and written."""

    trained: Trained
    """Its `path` is None if it was worse than the serving version, and so not written."""
    serving: str
    outcomes: int
    answered: int
    """Of the outcomes, those whose right answer is known."""
    comparison: Comparison | None
    """None without enough of them."""


def retrain(
    server: Client | str,
    out: str | os.PathLike[str],
    *,
    force: bool = False,
    progress: Progress = SILENT,
    **changes: Any,
) -> Retrained:
    """Train a new version from what a server has recorded. It makes no LLM call.

    Args:
        server: Its URL, or a client with the key and the selector's name.
        out: The folder to write; the served one, if the new version is to get traffic there.
        force: Write it even if it is significantly worse than the serving version.
        progress: Told about each stage.
        **changes: Fields of `TrainSettings`, in place of the serving bundle's own.
    """
    expect("server", server, Client | str)
    check_destination(out := Path(out))
    client = Client(server, timeout=120) if isinstance(server, str) else server
    about, outcomes = client.describe(), client.export_outcomes()[-_LATEST:]
    settings = TrainSettings(**about["settings"] | changes)
    with tempfile.TemporaryDirectory() as folder:
        client.export(exported := Path(folder, "pool.jsonl"))
        client.download_model(served := Path(folder, "served"), about["version"])
        pool, taught, serving = ExampleFile(exported), _taught(outcomes), Bundle(served)
        model, before, bundle = (
            serving.model(),
            Summary.of(serving.manifest),
            Path(folder, "bundle"),
        )
        held = taught[len(taught) - min(_MOST_HELD, int(_HELD_SHARE * len(taught))) :]
        experience = _experience(pool, taught, {example.question_hash for _, example in held})
        # Another encoder or another kind of policy cannot take over what this one has learned.
        same = all(about["settings"].get(name) == changes[name] for name in _FRESH & changes.keys())
        goes_on = bool(
            same and model.policy and before and (before.winner == "feedback" or before.continues)
        )
        experience = replace(
            experience,
            tokenizer=model.llm_tokenizer,
            version=about["version"],
            taught=model if goes_on else None,
        )
        comparison = None
        if before and settings.method != "autoselect":  # The papers' models learn only from an LLM.
            trained = _repooled(serving, before, pool, bundle, settings, progress)
        else:
            trained = train(
                pool, bundle, llm=None, settings=settings, progress=progress, experience=experience
            )
            asked, new, kind = (
                [example for _, example in held],
                trained.selector,
                trained.summary.task,
            )
            if held:
                picks = {
                    "serving": [
                        _picks(client, e, version=about["version"], record=False) for e in asked
                    ],
                    "new": [_picks(new, example) for example in asked],
                }
                predicted = predicted_scores(
                    new, experience.logged, asked, picks, kind, settings.trust
                )
                comparison = compare(asked, _weights(held, outcomes), picks, kind, predicted)
        judged = comparison and comparison.predicted
        if before and before.winner == "knn" and same and not (judged or force):
            # The LLM chose nearest neighbours over a warm start, and nothing says otherwise now.
            trained, comparison = _repooled(serving, before, pool, bundle, settings, progress), None
        # Agreement is the warm start's own objective, and cannot judge what feedback taught.
        if kept := force or not (comparison and comparison.worse and (judged or not goes_on)):
            with staged(out) as staging:
                shutil.copytree(bundle, staging, dirs_exist_ok=True)
    trained = replace(trained, path=out if kept else None)
    return Retrained(trained, about["version"], len(outcomes), len(taught), comparison)


def _repooled(
    serving: Bundle,
    summary: Summary,
    pool: ExampleFile,
    out: Path,
    settings: TrainSettings,
    progress: Progress,
) -> Trained:
    """Write the serving model as it is, with the live pool."""
    old, summary = serving.manifest, replace(summary, continues=serving.manifest.version)
    manifest = write_bundle(
        out,
        serving.model(),
        pool,
        max_shots=old.max_shots,
        training=asdict(summary),
        index=settings.index,
        progress=progress,
        pinned=old.pinned,
    )
    return Trained(manifest, summary, Usage(), path=out)


def _taught(outcomes: Sequence[Outcome]) -> list[tuple[Outcome, Example]]:
    """Keep the latest example for each question, so that a frequent one counts once."""
    latest: dict[int, tuple[Outcome, Example]] = {}
    for outcome in outcomes:
        with suppress(ValidationError):  # Such as a conversation that ends in mid-call.
            if example := outcome.taught():
                latest.pop(example.question_hash, None)
                latest[example.question_hash] = outcome, example
    return list(latest.values())


def _experience(
    pool: ExampleFile, taught: Sequence[tuple[Outcome, Example]], held: set[int]
) -> Experience:
    wanted = {name for outcome, _ in taught for name in outcome.shown}
    shown, asked = {}, set()
    for example in pool:
        asked.add(example.question_hash)
        if example.id in wanted:
            shown[example.id] = example
    usable = [pair for pair in taught if pair[1].question_hash not in held]
    return Experience(
        [example for _, example in usable if example.question_hash not in asked],
        [
            Logged(example, [shown[name] for name in outcome.shown], outcome.score)
            for outcome, example in usable
            if all(name in shown for name in outcome.shown)
        ],
        held,
    )


def _weights(held: Sequence[tuple[Outcome, Example]], outcomes: Sequence[Outcome]) -> list[float]:
    """Few failures come with a correction, so each stands for those that did not."""
    groups = {good: [o for o in outcomes if (o.score >= GOOD) == good] for good in (True, False)}
    known = {
        good: sum(o.correction is not None or (good and o.answer is not None) for o in group)
        for good, group in groups.items()
    }
    return [len(groups[good := outcome.score >= GOOD]) / known[good] for outcome, _ in held]


def _picks(source: Client | Selector, example: Example, **options: Any) -> list[Example]:
    """Select for an example's question. An accepted proposal is not shown to its own query."""
    asked: dict[str, Any] = {**Request.about(example).body(), **options}
    return source.select(**asked).picked()

"""`retrain`: from a server's live pool and outcomes to a new version of its bundle."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from shotpick import BundleError, Client, Example, ExampleFile, Request, Selection, Selector
from shotpick.bundle import Bundle, check_destination
from shotpick.bundle.manifest import LLM_TOKENIZER
from shotpick.bundle.publish import staged
from shotpick.errors import expect
from shotpick.progress import SILENT, Progress
from shotpick.schema.outcome import GOOD, Outcome
from shotpick_training.methods.base import Logged
from shotpick_training.production.comparison import Comparison, compare
from shotpick_training.production.experience import Experience
from shotpick_training.settings import TrainSettings
from shotpick_training.trainer import Trained, train

_HELD_SHARE, _MOST_HELD = 0.15, 300
_LATEST = 20_000  # Outcomes that are learned from.


@dataclass(frozen=True)
class Retrained:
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
        pool, taught = ExampleFile(exported), _taught(outcomes)
        held = taught[len(taught) - min(_MOST_HELD, int(_HELD_SHARE * len(taught))) :]
        experience = _experience(pool, taught, {example.question_hash for _, example in held})
        experience = replace(experience, tokenizer=_tokenizer(out))
        bundle = Path(folder, "bundle")
        trained = train(
            pool, bundle, llm=None, settings=settings, progress=progress, experience=experience
        )
        comparison = None
        if held:
            asked = [example for _, example in held]
            serving = [_select(client, e, version=about["version"], record=False) for e in asked]
            selector = trained.selector
            new = [_select(selector, example) for example in asked]
            comparison = compare(
                asked, _weights(held, outcomes), serving, new, trained.summary.task
            )
        if kept := force or not (comparison and comparison.worse):
            with staged(out) as staging:
                shutil.copytree(bundle, staging, dirs_exist_ok=True)
    trained = replace(trained, path=out if kept else None)
    return Retrained(trained, about["version"], len(outcomes), len(taught), comparison)


def _taught(outcomes: Sequence[Outcome]) -> list[tuple[Outcome, Example]]:
    """One for each question, so that a frequent one does not count as many: the latest."""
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


def _select(source: Client | Selector, example: Example, **options: Any) -> Selection:
    """An accepted proposal must not be shown to its own query."""
    asked: dict[str, Any] = {**Request.about(example).body(), **options}
    return source.select(**asked)


def _tokenizer(out: Path) -> bytes | None:
    """The LLM's, so that token budgets count as before. No route gives it."""
    with suppress(BundleError):
        return Bundle(out).read(LLM_TOKENIZER)
    return None

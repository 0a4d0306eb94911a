"""`shotpick retrain`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from shotpick import Client
from shotpick_cli import options
from shotpick_cli.console import progress

if TYPE_CHECKING:
    from shotpick_training import Retrained


def retrain(
    url: Annotated[str, Argument(metavar="URL", help="A server that runs with --record.")],
    out: Annotated[
        Path, Option(metavar="BUNDLE", help="The served folder, to roll the new version out there.")
    ],
    selector: options.SelectorName = None,
    api_key: options.ApiKey = None,
    tune_encoder: Annotated[
        bool | None,
        Option("--tune-encoder/--stock-encoder", help="Fine-tune the encoder. Default: as before."),
    ] = None,
    force: Annotated[bool, Option("--force", help="Write it even if it is worse.")] = False,
    device: options.Device = "auto",
) -> None:
    """Train a new version from a server's live pool and outcomes, with no LLM call."""
    options.require_training("retrain")
    with Client(url, selector=selector, api_key=api_key, timeout=120) as client:
        client.describe()  # Refuse a wrong address before torch is loaded.
        import shotpick_training as training

        changes: dict[str, Any] = {} if tune_encoder is None else {"tune_encoder": tune_encoder}
        changes |= {"encoder_layers": None} if tune_encoder is False else {}
        result = training.retrain(
            client, out, force=force, progress=progress(), device=device, **changes
        )
    print(_describe(result))
    if not result.trained.path:
        raise Exit(1)


def _describe(result: "Retrained") -> str:
    summary, manifest = result.trained.summary, result.trained.manifest
    lines = [
        "",
        f"{result.outcomes:,} outcomes gave {result.answered:,} queries with known answers.",
    ]
    if summary.continues:
        lines.append(f"It keeps what feedback taught version {summary.continues}.")
    if summary.feedback and summary.feedback.endswith("logged rewards"):
        lines.append(f"The scores predicted well enough to learn from: {summary.feedback}.")
    if found := result.comparison:
        title, scores = (
            ("predicted", found.predicted) if found.predicted else ("agreement", found.agreement)
        )
        lines += ["", f"{f'{found.rows} latest queries':22}{title:>10}  shots"]
        lines += [f"{name:22}{scores[name]:10.3f}{found.shots[name]:7.1f}" for name in scores]
        lines += [
            "That is the LLM's score, as a model of the logged scores predicts it."
            if found.predicted
            else "That is how well the picks' outputs match the right answer, not the LLM's score.",
            f"The new version {found.test.sentence('the serving one')}.",
        ]
    else:
        lines.append('Too few to compare with the serving version; send "answer" with feedback.')
    if not result.trained.path:
        return "\n".join([*lines, "Nothing was written. To keep it anyway, add --force."])
    weights = f'{{"weights": {{"{result.serving}": 9, "{manifest.version}": 1}}}}'
    lines.append(
        f"Wrote {result.trained.path}: {manifest.pool_size:,} examples, version {manifest.version}"
    )
    return "\n".join([*lines, f"To try it on a tenth of the traffic, PUT .../traffic {weights}"])

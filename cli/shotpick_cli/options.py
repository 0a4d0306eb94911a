"""Options that several commands share."""

import json
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from shotpick import Columns, DataError, RequestError, ShotpickError, Template
from shotpick.bundle.fitting import columns_for
from shotpick.limits import MAX_SHOTS
from shotpick.pool.approximate import IndexChoice
from shotpick.reading.text import find_encoding, open_text
from shotpick.runtime.device import DeviceChoice
from shotpick.runtime.extras import installed
from shotpick.schema.request import Placement
from shotpick.values import as_text
from shotpick.values.tools import Tool, as_tools, parsed

FILE_KINDS = "JSONL, JSON, YAML, CSV, TSV, xlsx or Parquet"
Examples = Annotated[Path, Argument(metavar="EXAMPLES", help=f"A {FILE_KINDS} file.")]
InputColumn = Annotated[
    list[str] | None, Option(metavar="NAME", help="The input's column. Repeat it for named fields.")
]
OutputColumn = Annotated[
    list[str] | None, Option(metavar="NAME", help="The output's column. Repeat it for an object.")
]
FirstChoice = Annotated[
    int | None, Option(min=0, max=1, help="The first choice's number, where answers are numbers.")
]
Tools = Annotated[
    Path | None, Option(metavar="FILE", help="A JSON list of OpenAI function schemas.")
]
Labels = Annotated[
    str | None,
    Option(metavar="FILE|A,B", help="Every label: a file with one a line, or a list with commas."),
]
ContextColumn = Annotated[
    str | None,
    Option(metavar="NAME", help="The column of each example's context, such as its schema."),
]
Prefer = Annotated[
    str | None, Option(metavar="JSON", help="Metadata to match first. Other examples fill up.")
]
Pinned = Annotated[
    int,
    Option(min=0, max=MAX_SHOTS, help="Open every prompt with the same examples, to be cached."),
]
KeepValues = Annotated[
    bool, Option("--keep-values", help="Mask nothing: neither a log, nor recorded traffic.")
]
Keep = Annotated[
    list[str] | None,
    Option(metavar="PATTERN", help="Do not mask what this regular expression matches. Repeatable."),
]
PlacementOption = Annotated[
    Placement | None,
    Option("--placement", help="Put examples inside the user's turn, in turns, or in a note."),
]
ShowProse = Annotated[
    bool, Option("--show-prose", help="Let an agent's episodes show what was said, masked.")
]
MaxTools = Annotated[int | None, Option(help="Return only the likeliest tools. Default: 128.")]
EncoderPrompt = Annotated[
    str | None, Option(help="Put before every text that is embedded. Default: the model's own.")
]
Sheet = Annotated[
    str | None, Option(metavar="NAME", help="The sheet to read, in a workbook with several.")
]
Encoding = Annotated[
    str | None,
    Option(metavar="NAME", help="A text file's encoding, such as cp1250. Default: guessed."),
]
SelectorName = Annotated[
    str | None, Option(metavar="NAME", help="The selector, if the server has several.")
]
ApiKey = Annotated[
    str | None,
    Option(
        envvar=["SHOTPICK_API_KEY", "SHOTPICK_ADMIN_KEY"],
        help="The server's read key or admin key.",
    ),
]
BundlePath = Annotated[Path, Argument(metavar="BUNDLE", help="A bundle's folder.")]
Out = Annotated[Path, Option(metavar="BUNDLE", help="The folder to write.")]
MaxShots = Annotated[int, Option(min=1, max=MAX_SHOTS, help="The most examples in a prompt.")]
EncoderName = Annotated[
    str, Option(help="A hub name or a folder; or fast, for a table of token vectors.")
]
Index = Annotated[IndexChoice, Option(help="auto is exact for as long as that is quick.")]
TemplateText = Annotated[
    str | None,
    Option(help=r"How an example is written. Default: 'Input: {input}\nOutput: {output}'."),
]
Instruction = Annotated[str, Option(help="Text that opens every prompt.", show_default=False)]
EmbedFields = Annotated[
    str, Option(metavar="A,B", help="Embed only these fields of an input.", show_default=False)
]
Device = Annotated[DeviceChoice, Option(help="cuda fails where there is no GPU.")]
LLM_FORMS = "hf:MODEL_OR_FOLDER, openai:MODEL, azure:DEPLOYMENT or anthropic:MODEL"
LlmUrl = Annotated[
    str | None, Option(help="The server's base URL, such as http://127.0.0.1:8080/v1.")
]
LlmConcurrency = Annotated[int, Option(min=1, max=100, help="Calls to a server at a time.")]
LlmTimeout = Annotated[float, Option(min=0.01, help="Seconds to wait for a server's reply.")]
LlmOption = Annotated[
    list[str] | None, Option(metavar="KEY=JSON", help="A field for every request. Repeatable.")
]
PriceText = Annotated[
    str | None,
    Option(metavar="IN,OUT", help="Dollars for a million tokens. Default: from a table."),
]
DryRun = Annotated[
    bool, Option("--dry-run", help="Print calls, tokens and money, and send nothing.")
]
MaxDistance = Annotated[float | None, Option(help="Leave out examples farther from the query.")]
LlmFormat = Annotated[
    Literal["text", "messages"] | None,
    Option(help="Send the LLM one text prompt, or chat messages."),
]
CacheDir = Annotated[
    Path | None,
    Option(
        envvar="SHOTPICK_CACHE_DIR",
        help="The folder for LLM replies and checkpoints. Default: ~/.cache/shotpick.",
    ),
]

ShotsAtMost = Annotated[int | None, Option(help="The most examples. Default: as trained.")]
MinShots = Annotated[int, Option(help="Do not stop before this many.")]
MaxDemoTokens = Annotated[int | None, Option(help="Token budget for examples.")]
Filter = Annotated[str | None, Option(metavar="JSON", help="Metadata to match.")]
ExcludeQuery = Annotated[
    bool, Option("--exclude-query", help="Drop examples that equal the query.")
]
MaxPerOutput = Annotated[int | None, Option(help="The most examples with the same output.")]
Context = Annotated[str | None, Option(help="Text to show before the query.")]

_ESCAPES = {"n": "\n", "t": "\t", "\\": "\\"}


def make_template(
    text: str | None,
    instruction: str,
    embed_fields: str,
    tools: Path | None = None,
    labels: str | None = None,
    *,
    prose: bool = False,
) -> Template:
    """Build a template from the command line's options. `\\n` in them becomes a line break."""
    unescaped = re.sub(r"\\([nt\\])", lambda match: _ESCAPES[match[1]], text or Template.text)
    fields = tuple(name.strip() for name in embed_fields.split(",") if name.strip())
    schemas = _read_tools(tools) if tools else ()
    return Template(
        unescaped,
        instruction,
        embed_fields=fields,
        tools=schemas,
        labels=read_labels(labels),
        prose=prose,
    )


def read_labels(given: str | None) -> tuple[str, ...]:
    """Read `--labels`: a file with one on each line or a JSON list, or a list with commas."""
    if given is None:
        return ()
    if not os.path.isfile(given):
        labels = given.split(",")
    else:
        try:
            with open_text(Path(given), find_encoding(Path(given), given)) as file:
                text = file.read()
        except (OSError, DataError) as error:
            raise DataError(f"--labels {given}: {error}") from None
        labels = (
            [*map(as_text, found)] if isinstance(found := parsed(text), list) else text.splitlines()
        )
    if len(labels := [label.strip() for label in labels if label.strip()]) < 2:
        raise DataError(
            f"--labels {given!r} is neither a file of labels nor a list of at least two"
        )
    return (*labels,)


def _read_tools(path: Path) -> tuple[Tool, ...]:
    try:
        given = json.loads(path.read_bytes())
        if tools := as_tools(given.get("tools") if isinstance(given, dict) else given):
            return tools
        raise DataError("lists no tools")
    except (OSError, ValueError, RecursionError, DataError) as error:
        raise DataError(f"--tools {path}: {error}") from None


def make_columns(
    inputs: list[str] | None,
    output: str | list[str] | None,
    sheet: str | None,
    template: Template,
    encoding: str | None = None,
    first_choice: int | None = None,
    *,
    keep_values: bool = False,
    keep: list[str] | None = None,
    context: str | None = None,
) -> Columns:
    outputs = tuple(output) if isinstance(output, list) else output
    outputs = outputs[0] if isinstance(outputs, tuple) and len(outputs) == 1 else outputs or None
    given = Columns(
        tuple(inputs or ()),
        outputs,
        sheet,
        encoding=encoding,
        first_choice=first_choice,
        keep_values=keep_values,
        keep=tuple(keep or ()),
        context=context,
    )
    return columns_for(template, given)


def json_object(field: str, text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise RequestError(field, 'must be a JSON object, such as {"name": "value"}')
    return value


def can_train() -> bool:
    return installed(
        "torch",
        "transformers",
        "onnx",
        "safetensors",
        "bm25s",
        "matplotlib",
        "scipy",
        "openai",
        "anthropic",
        "genai_prices",
    )


def require_training(command: str) -> None:
    if not can_train():
        raise ShotpickError(
            f"`shotpick {command}` needs the [train] extra: run `pip install '.[train]'` in a "
            "checkout. Without it, `shotpick index` builds a nearest-neighbour bundle"
        )

"""`shotpick inspect`."""

from itertools import islice

from shotpick import Example, ExampleFile, Request
from shotpick.bundle.fitting import SAMPLE, fit_template
from shotpick.privacy.review import rarest_kept
from shotpick.prompts.checks import InputCheck
from shotpick.prompts.formats import formatted_for
from shotpick.schema.kinds import infer_kind
from shotpick.values import as_text
from shotpick.values.tools import tool_names
from shotpick_cli import options
from shotpick_cli.console import printable, quiet_logs

_SHOWN, _RAREST, _SAMPLE_CHARS = 2, 60, 240


def inspect(
    examples: options.Examples,
    input_column: options.InputColumn = None,
    output_column: options.OutputColumn = None,
    context_column: options.ContextColumn = None,
    labels: options.Labels = None,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
    first_choice: options.FirstChoice = None,
    template: options.TemplateText = None,
    instruction: options.Instruction = "",
    embed_fields: options.EmbedFields = "",
    tools: options.Tools = None,
    keep_values: options.KeepValues = False,
    keep: options.Keep = None,
    show_prose: options.ShowProse = False,
) -> None:
    """Show what is understood of a file, without building anything."""
    check = InputCheck(
        options.make_template(template, instruction, embed_fields, tools, labels, prose=show_prose)
    )
    columns = options.make_columns(
        input_column,
        output_column,
        sheet,
        check.template,
        encoding,
        first_choice,
        keep_values=keep_values,
        keep=keep,
        context=context_column,
    )
    file = ExampleFile(examples, check=check, columns=columns)
    with quiet_logs() as findings:
        reading = iter(file)
        sample = list(islice(reading, SAMPLE))
        count = len(sample) + sum(1 for _ in reading)
    layout = fit_template(check.template, sample, file.hints)
    inputs, outputs = (file.findings and file.findings.columns) or ([], [])
    facts = {
        "Examples": f"{count:,}",
        "Input": "each user turn" if layout.chat else ", ".join(inputs) or "the image",
        "Output": "the call or answer after it" if layout.chat else ", ".join(outputs),
        "Contexts": len({e.context for e in sample if e.context}),
        "Metadata": ", ".join(dict.fromkeys(key for e in sample for key in e.metadata)),
        "Tools": ", ".join(tool_names(layout.tools)),
        "Masked": file.findings and file.findings.masked and file.findings.describe_masked(),
        "Not embedded": layout.shared_opening
        and f"the {len(layout.shared_opening):,} characters that open every input",
        "Task": "tool calls" if layout.tools else "label" if layout.labels else infer_kind(sample),
    }
    *shown, last = sample[: _SHOWN + 1]
    lines = [f"{name}: {value}" for name, value in facts.items() if value]
    if file.hints.chat and file.hints.harmless and file.findings:
        lines += _for_review(file.findings.samples, sample)
    lines += [
        "",
        "Findings:",
        *(f"- {finding}" for finding in findings or ["none"]),
        "",
        "A prompt:",
    ]
    if layout.llm_format and not layout.images:
        request = Request.about(last, format="messages")
        request = request.model_copy(update={"messages": last.turns}) if layout.chat else request
        lines += map(as_text, formatted_for(layout, request, shown)["messages"])
    else:
        lines.append(formatted_for(layout, Request.about(last), shown)["prompt"])
    print(printable("\n".join(lines)))


def _for_review(samples: list[tuple[str, str]], examples: list[Example]) -> list[str]:
    """Write what a security review needs: masking at work, and the rarest words that it kept."""
    lines = ["", "Masking, before and after:"] if samples else []
    for pair in samples:
        before, after = (" ".join(text.split())[:_SAMPLE_CHARS] for text in pair)
        lines += [f"- {before}", f"  {after}"]
    return [
        *lines,
        "",
        "The rarest words that were kept:",
        ", ".join(rarest_kept(examples, _RAREST)),
    ]

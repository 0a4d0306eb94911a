"""`shotpick index`."""

from shotpick import ExampleFile, build_index
from shotpick.encoders import DEFAULT_ENCODER, EncoderFiles, NoOnnxGraphError, fetch_encoder
from shotpick.prompts.checks import InputCheck
from shotpick_cli import options
from shotpick_cli.console import progress


def index(
    examples: options.Examples,
    out: options.Out,
    input_column: options.InputColumn = None,
    output_column: options.OutputColumn = None,
    context_column: options.ContextColumn = None,
    labels: options.Labels = None,
    sheet: options.Sheet = None,
    max_shots: options.MaxShots = 4,
    encoder: options.EncoderName = DEFAULT_ENCODER,
    index: options.Index = "auto",
    template: options.TemplateText = None,
    instruction: options.Instruction = "",
    embed_fields: options.EmbedFields = "",
    device: options.Device = "auto",
    encoding: options.Encoding = None,
    first_choice: options.FirstChoice = None,
    tools: options.Tools = None,
    pinned: options.Pinned = 0,
    encoder_prompt: options.EncoderPrompt = None,
    keep_values: options.KeepValues = False,
    keep: options.Keep = None,
    show_prose: options.ShowProse = False,
) -> None:
    """Build a nearest-neighbour bundle. Needs no LLM and no torch."""
    layout = options.make_template(
        template, instruction, embed_fields, tools, labels, prose=show_prose
    )
    columns = options.make_columns(
        input_column,
        output_column,
        sheet,
        layout,
        encoding,
        first_choice,
        keep_values=keep_values,
        keep=keep,
        context=context_column,
    )
    manifest = build_index(
        ExampleFile(examples, check=InputCheck(layout), columns=columns),
        out,
        template=layout,
        encoder=encoder,
        fetch=_encoder,
        index=index,
        pinned=pinned,
        encoder_prompt=encoder_prompt,
        max_shots=max_shots,
        device=device,
        progress=progress(),
    )
    print(f"Wrote {out}: {manifest.pool_size:,} examples, version {manifest.version}")


def _encoder(name: str, images: bool) -> EncoderFiles:
    try:
        return fetch_encoder(name, images)
    except NoOnnxGraphError:
        if not options.can_train():
            raise
    from shotpick_training.encoders.in_torch import fetch_or_export_encoder

    return fetch_or_export_encoder(name, images)

"""What a sentence-transformers model's settings say, for any version of that library."""

import logging
from collections.abc import Callable
from typing import Any

from shotpick.encoders.base import EncoderSpec, Pooling
from shotpick.errors import EncoderError

logger = logging.getLogger("shotpick")

Settings = Callable[[str], Any]
"""From a file's name to its JSON, which is empty if there is no such file."""

_POOLINGS: dict[str, Pooling] = {
    **dict.fromkeys(("mean", "mean_tokens"), "mean"),
    **dict.fromkeys(("cls", "cls_token"), "cls"),
    **dict.fromkeys(("max", "max_tokens"), "max"),
    **dict.fromkeys(("weightedmean", "weightedmean_tokens"), "weighted"),
    "lasttoken": "last",
    "mean_sqrt_len_tokens": "sqrt",
}
_USUAL_WINDOW = 256


def modules_of(name: str, settings: Settings) -> list[tuple[str, str]]:
    """Return the kind and the folder of each module after the transformer."""
    found = [(m["type"].rpartition(".")[2], m["path"]) for m in settings("modules.json")]
    kinds = [kind for kind, _ in found]
    foreign = [
        m["type"]
        for m in settings("modules.json")
        if not m["type"].startswith("sentence_transformers.")
    ]
    if found and (
        foreign
        or kinds[:2] != ["Transformer", "Pooling"]
        or found[0][1]
        or {*kinds[2:]} - {"Dense", "Normalize"}
    ):
        raise EncoderError(
            f"the encoder {name} has the modules {foreign or kinds}; Shotpick runs a Transformer "
            f"in the model's own folder, then Pooling, then Dense and Normalize"
        )
    return found[1:] or [("Pooling", "1_Pooling")]


def describe(name: str, settings: Settings) -> EncoderSpec:
    pooling = settings(f"{modules_of(name, settings)[0][1]}/config.json")
    modes = pooling.get("pooling_mode") or [
        key.removeprefix("pooling_mode_")
        for key, on in pooling.items()
        if on and key.startswith("pooling_mode_")
    ]
    modes = [modes] if isinstance(modes, str) else modes or ["mean"]
    if len(modes) > 1 or modes[0] not in _POOLINGS:
        raise EncoderError(f"the encoder {name} pools by {modes}; Shotpick runs one mode at a time")
    model = settings("config_sentence_transformers.json")
    prefix = (model.get("prompts") or {}).get(model.get("default_prompt_name") or "query") or ""
    if prefix and not pooling.get("include_prompt", True):
        raise EncoderError(
            f"the encoder {name} sets include_prompt to false, which Shotpick cannot run"
        )
    if model.get("truncate_dim"):
        raise EncoderError(f"the encoder {name} sets truncate_dim, which Shotpick cannot run")
    if not prefix and "e5-" in name.rpartition("/")[2]:
        logger.info('e5 models were trained with a prefix; give it with --encoder-prompt "query: "')
    own = settings("sentence_bert_config.json")
    window = own.get("max_seq_length") or _window(settings)
    return EncoderSpec(
        name, _POOLINGS[modes[0]], window, prefix=prefix, lowercase=bool(own.get("do_lower_case"))
    )


def _window(settings: Settings) -> int:
    limits = [
        settings("tokenizer_config.json").get("model_max_length"),
        settings("config.json").get("max_position_embeddings"),
    ]
    return min((int(n) for n in limits if n and 0 < n < 10**6), default=_USUAL_WINDOW)

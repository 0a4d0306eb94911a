"""Every training method, by the name it has in `--method`."""

from shotpick.encoders.distil import fast_source
from shotpick_training.errors import TrainingError
from shotpick_training.methods import default
from shotpick_training.methods.base import TrainingMethod
from shotpick_training.methods.lsd import train as lsd
from shotpick_training.methods.vit import train as vit
from shotpick_training.settings import TrainSettings

METHODS: dict[str, TrainingMethod] = {
    "autoselect": default.METHOD,
    "autoselect-vit": vit.METHOD,
    "lsd": lsd.METHOD,
}


def find_method(settings: TrainSettings) -> TrainingMethod:
    """Return the method that `settings` names, if it can use them."""
    if (method := METHODS.get(settings.method)) is None:
        raise TrainingError(f"unknown method {settings.method!r}; use {', '.join(METHODS)}")
    if unusable := sorted(_special_options(settings) - method.options):
        takers = [name for name, other in METHODS.items() if unusable[0] in other.options]
        who = (
            "the default method" if takers == ["autoselect"] else f"--method {' or '.join(takers)}"
        )
        raise TrainingError(f"{unusable[0]} is for {who} only")
    method.check(settings)
    return method


def _special_options(settings: TrainSettings) -> set[str]:
    """List the options in use that not every method takes."""
    usual = TrainSettings()
    used = {
        "--init-from": settings.init_from,
        "--tune-encoder": settings.tune_encoder,
        "--encoder fast": fast_source(settings.encoder),
        "--encoder-layers": settings.encoder_layers,
        "--picks": settings.picks != usual.picks,
        "--precision int8": settings.precision == "int8",
        "--episodes": settings.episodes is not None,
        "--recipe": settings.recipe != usual.recipe,
        "--pad-length": settings.pad_length != usual.pad_length,
        "--start": settings.start == "nearest",
        "--reward": settings.reward != usual.reward,
    }
    return {option for option, value in used.items() if value}

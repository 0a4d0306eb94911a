"""Every training method, by the name it has in `--method`."""

from shotpick_training.errors import TrainingError
from shotpick_training.methods.autoselect import train as autoselect
from shotpick_training.methods.base import TrainingMethod
from shotpick_training.methods.lsd import train as lsd
from shotpick_training.methods.vit import train as vit
from shotpick_training.settings import TrainSettings

METHODS: dict[str, TrainingMethod] = {
    "autoselect": autoselect.METHOD,
    "autoselect-vit": vit.METHOD,
    "lsd": lsd.METHOD,
}


def find_method(settings: TrainSettings) -> TrainingMethod:
    """The method that `settings` names, if it can use them."""
    if (method := METHODS.get(settings.method)) is None:
        raise TrainingError(f"unknown method {settings.method!r}; use {', '.join(METHODS)}")
    if unusable := sorted(settings.method_options - method.options):
        takers = [name for name, other in METHODS.items() if unusable[0] in other.options]
        who = (
            "the default method" if takers == ["autoselect"] else f"--method {' or '.join(takers)}"
        )
        raise TrainingError(f"{unusable[0]} is for {who} only")
    method.check(settings)
    return method

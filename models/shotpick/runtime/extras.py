"""Optional dependencies."""

from importlib.util import find_spec

from shotpick.errors import ShotpickError


def installed(*modules: str) -> bool:
    return all(map(find_spec, modules))


def require(extra: str, purpose: str, *modules: str) -> None:
    if not installed(*modules):
        raise ShotpickError(
            f"{purpose} needs the [{extra}] extra: run `pip install '.[{extra}]'` in a checkout"
        )

"""Keeps programs working that were written against earlier names.

Each package lists what it has moved in its `moved.py`. Nothing here runs until an old name is used.
"""

import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, TypeVar

T = TypeVar("T", bound=Callable[..., Any])


@dataclass(frozen=True, eq=False)
class OldPaths(MetaPathFinder, Loader):
    """Imports an old path as the very module that took its place. Paths start after `package`."""

    package: str
    modules: Mapping[str, str]
    """From each old path to the new one."""
    names: Mapping[str, str]
    """From an old `path:name` to the new `path:name`, for what was also renamed or moved alone."""
    parameters: Mapping[str, str]
    """From old names of parameters and attributes to new ones, in all of `modules`."""

    def install(self) -> Callable[[str], ModuleType]:
        """Returns the package's `__getattr__`, for code that reaches an old path without import."""
        sys.meta_path.insert(0, self)

        def attribute(name: str) -> ModuleType:
            if name not in self.modules:
                raise AttributeError(f"module {self.package!r} has no attribute {name!r}")
            return self._import(name)

        return attribute

    def find_spec(self, fullname: str, path: object, target: object = None) -> ModuleSpec | None:
        package, _, rest = fullname.partition(".")
        return (
            ModuleSpec(fullname, self) if package == self.package and rest in self.modules else None
        )

    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__.partition(".")[2]
        sys.modules[module.__name__] = new = self._import(self.modules[old])
        for before, after in self.names.items():
            if before.startswith(f"{old}:"):
                path, name = after.split(":")
                setattr(new, before.split(":")[1], getattr(self._import(path), name))
        for name, value in list(vars(new).items()):
            if callable(value) and getattr(value, "__module__", "").startswith(f"{self.package}."):
                setattr(new, name, renamed(**self.parameters)(value))

    def _import(self, path: str) -> ModuleType:
        return importlib.import_module(f"{self.package}.{path}")


def renamed(**new_names: str) -> Callable[[T], T]:
    """Lets a function or class take `old=` for `new=`. A class gets the old attribute too."""

    def decorate(target: Any) -> Any:
        function = target.__init__ if inspect.isclass(target) else target
        if not inspect.isfunction(function) or hasattr(function, "old_names"):
            return target
        taken = inspect.signature(function).parameters
        names = {old: new for old, new in new_names.items() if new in taken}
        if not names:
            return target

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            kwargs |= {names[old]: kwargs.pop(old) for old in names if old in kwargs}
            return function(*args, **kwargs)

        vars(call)["old_names"] = names
        if function is target:
            return call
        target.__init__, target.old_names = call, names
        for old, new in names.items():
            setattr(target, old, alias(new))
        return target

    return decorate


def alias(name: str) -> property:
    """An attribute that stands for the one called `name`."""
    return property(lambda self: getattr(self, name), lambda self, new: setattr(self, name, new))

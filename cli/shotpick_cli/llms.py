"""Opening the LLMs that a command's options name."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from shotpick import ShotpickError

if TYPE_CHECKING:
    from shotpick_training import LLM
    from shotpick_training.llm.dry import DryLLM


@dataclass
class Llms:
    """Opens the LLMs that a command names, or stand-ins for a dry run."""

    concurrency: int
    timeout: float
    device: str
    cache_dir: Path | None
    dry_run: bool
    _stand_ins: list["DryLLM"] = field(default_factory=list)

    def open(
        self,
        spec: str,
        url: str | None,
        format: str | None,
        options: list[str] | None = None,
        price: str | None = None,
    ) -> "LLM | None":
        from shotpick_training.llm import Connection, open_llm
        from shotpick_training.llm.dry import DryLLM
        from shotpick_training.llm.spending import parse_price

        given = parse_price(price) if price else None
        connection = Connection(
            url, self.concurrency, self.timeout, options=dict(map(_option, options or ()))
        )
        if self.dry_run:
            self._stand_ins.append(DryLLM(spec, format, given))
            return self._stand_ins[-1]
        return open_llm(
            spec,
            format=format,
            device=self.device,
            connection=connection,
            cache_dir=self.cache_dir,
            price=given,
        )

    @contextmanager
    def cache(self) -> Iterator[Path]:
        """Open the folder for replies.

        A dry run's replies are made up, so it gets a folder that is thrown away.
        """
        from shotpick_training.settings import default_cache_dir

        if not self.dry_run:
            yield self.cache_dir or default_cache_dir()
            return
        with TemporaryDirectory() as folder:
            yield Path(folder)
        print("\n".join(llm.estimate() for llm in self._stand_ins))


def _option(text: str) -> tuple[str, Any]:
    """Parse one `--llm-option`.

    A bare word is taken as text, since shells strip the quotes of JSON.
    """
    name, equals, value = text.partition("=")
    try:
        if name and equals:
            return name, json.loads(value)
    except ValueError:
        if value and value[0] not in '{["':
            return name, value
    raise ShotpickError(f"--llm-option {text!r} must be KEY=JSON, such as reasoning_effort=low")

"""Noticing that an LLM refuses rows, or that its answers cannot be read."""

import logging

from shotpick import Example
from shotpick.values import as_text
from shotpick_training.errors import LLMError

logger = logging.getLogger("shotpick")

_TOLERATED_REFUSALS, _REFUSED_SHARE = 5, 0.25
_FEWEST_ANSWERS = 10


class Health:
    """Watches for refused and unreadable replies, and stops a run that has too many."""

    def __init__(self, *, must_be_readable: bool = False) -> None:
        self._strict = must_be_readable
        self._asked: set[str] = set()
        self.refused: dict[str, str] = {}
        """From a row's id to the reason."""
        self._answers = self._unreadable = 0
        self._sample = ""

    def note(self, query: Example, refused: str | None, unreadable: str | None) -> None:
        self._asked.add(query.id)
        if refused and query.id not in self.refused:
            logger.warning("skipped the row %r: %s", query.id, refused)
            self.refused[query.id] = refused
        self._answers += not refused
        if unreadable is not None:
            self._unreadable += 1
            self._sample = (
                f"For the row {query.id!r} it wrote {unreadable[:200]!r}, where "
                f"{as_text(query.output)[:200]!r} is right"
            )

    def check(self, llm: str) -> None:
        if len(self.refused) > max(_TOLERATED_REFUSALS, _REFUSED_SHARE * len(self._asked)):
            row, why = next(iter(self.refused.items()))
            raise LLMError(
                f"{llm} gave no answer for {len(self.refused)} of {len(self._asked)} rows, such as "
                f"{row!r} ({why}); use another model, or leave such rows out"
            )
        if (
            self._strict
            and self._answers >= _FEWEST_ANSWERS
            and 2 * self._unreadable > self._answers
        ):
            raise LLMError(
                f"{self._unreadable} of {self._answers} answers of {llm} could not be read, so "
                f"there is nothing to learn from. {self._sample}. Say what to write with "
                f"--instruction, or choose another --metric or --llm-format"
            )

"""The net effect of a log's edits, which can be laid over any bundle."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from shotpick import DataError, Example, Selector
from shotpick.prompts.template import InputCheck
from shotpick_service.edits.log import Edit


@dataclass(frozen=True)
class Ledger:
    log: str | None = None
    revision: int = 0
    latest: Mapping[str, tuple[int, Example | None]] = field(default_factory=dict)
    """For each edited id: the revision that last touched it, and its example unless removed."""

    def extended(self, edits: Sequence[Edit]) -> "Ledger":
        latest = dict(self.latest)
        for revision, edit in enumerate(edits, self.revision + 1):
            latest |= dict.fromkeys(edit.remove, (revision, None))
            latest |= {example.id: (revision, example) for example in edit.add}
        return Ledger(self.log, self.revision + len(edits), latest)

    def applied_to(self, selector: Selector) -> tuple[Selector, list[str]]:
        """`selector` with the edits that it lacks, and why any of them had to be left out."""
        origin, since = selector.manifest.origin, selector.pool_revision
        if origin and origin.log == self.log:  # Its bundle was built with these already in.
            since = max(since, origin.pool_revision)
        check = InputCheck(selector.manifest.template)
        add, remove, misfits = [], [], []
        for name, (revision, example) in self.latest.items():
            if revision <= since:
                continue
            remove.append(name)
            try:
                if example:
                    check(example)
                    add.append(example)
            except DataError as error:
                misfits.append(str(error))
        return selector.edited(add=add, remove=remove, revision=self.revision), misfits

"""The net effect of a log's edits, which can be laid over any bundle."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, islice

from shotpick import Example, Selector
from shotpick.schema.origin import Origin
from shotpick_service.edits.log import Edit
from shotpick_service.edits.pools import Pools

Entries = dict[str, tuple[int, Example | None]]
"""For each edited id, in the order last touched: that revision, and its example unless removed."""

_CHUNK_ROWS, _CHUNK_IMAGES = 1000, 8


@dataclass
class Ledger:
    """Only whoever holds its selector's lock may use it; requests read `Pools`."""

    log: str | None = None
    revision: int = 0
    latest: Entries = field(default_factory=dict)
    """Of the shared pool."""
    namespaces: dict[str, Entries] = field(default_factory=dict)
    stamps: list[str] = field(default_factory=list)

    @property
    def stamp(self) -> str:
        return self.stamps[-1] if self.stamps else ""

    def copy(self) -> "Ledger":
        spaces = {name: dict(entries) for name, entries in self.namespaces.items()}
        return Ledger(self.log, self.revision, dict(self.latest), spaces, list(self.stamps))

    def extended(self, edits: Sequence[Edit]) -> "Ledger":
        ledger = self.copy()
        for edit in edits:
            ledger.record(edit)
        return ledger

    def record(self, edit: Edit) -> None:
        """Take in the next edit, or a chunk of a snapshot."""
        if not edit.revisions:
            self.revision += 1
            self.stamps.append(edit.stamp)
        if edit.drop:
            self.namespaces.pop(edit.namespace, None)
            return
        entries = self.namespaces.setdefault(edit.namespace, {}) if edit.namespace else self.latest
        touched = [*((name, None) for name in edit.remove), *((e.id, e) for e in edit.add)]
        for (name, example), revision in zip(
            touched, edit.revisions or [self.revision] * len(touched), strict=True
        ):
            entries.pop(name, None)
            entries[name] = revision, example

    def holds(self, origin: Origin, stamp: str | None = None) -> bool:
        """Whether an export came from this history. `stamp` is the store's, at that revision."""
        if stamp is None:
            stamp = "".join(self.stamps[origin.pool_revision - 1 : origin.pool_revision])
        # An export without a stamp is of format 1, and so was every edit before it.
        return origin.log == self.log and stamp.startswith(origin.stamp or "1")

    def since(self, origin: Origin | None) -> int:
        """The revision up to which a bundle has the shared pool's edits built in."""
        return origin.pool_revision if origin and self.holds(origin) else 0

    def chunks(self, pools: Pools | None = None) -> Iterator[Edit]:
        """Itself as a few large edits, with whatever keys `pools` has for them."""
        for namespace, entries in [("", self.latest), *self.namespaces.items()]:
            images = any(example and example.image for _, example in entries.values())
            built_in = pools.since if pools and not namespace else 0
            for _, run in groupby(entries.items(), lambda item, at=built_in: item[1][0] <= at):  # type: ignore[misc]
                while part := list(islice(run, _CHUNK_IMAGES if images else _CHUNK_ROWS)):
                    gone = {name: revision for name, (revision, example) in part if not example}
                    kept = [(revision, example) for _, (revision, example) in part if example]
                    add = [example for _, example in kept]
                    keyed = pools.keys_of(namespace, add) if pools and add else None
                    revisions = [*gone.values(), *(revision for revision, _ in kept)]
                    yield Edit(add, list(gone), namespace, keyed=keyed, revisions=revisions)

    def pools_over(self, base: Selector, known: Pools | None = None) -> tuple[Pools, list[str]]:
        """A bundle with the edits that it lacks, and why any of them had to be left out."""
        since = max(base.pool_revision, self.since(base.manifest.origin))
        same = known and known.shared.manifest.version == base.manifest.version
        return Pools(base, since).applied(self.chunks(known if same else None), self.revision)

    def applied_to(self, selector: Selector) -> tuple[Selector, list[str]]:
        """`pools_over`, for the shared pool alone."""
        pools, misfits = self.pools_over(selector)
        return pools.shared, misfits

    def lost_in(self, other: "Ledger") -> dict[str, list[str]]:
        """By namespace, the ids whose last edit here is not in the `other` history."""
        pairs = zip(self.stamps, other.stamps, strict=False)
        common = sum(mine == theirs for mine, theirs in pairs) if self.log == other.log else 0
        found = {
            namespace: [name for name, (revision, _) in entries.items() if revision > common]
            for namespace, entries in [("", self.latest), *self.namespaces.items()]
        }
        return {namespace: names for namespace, names in found.items() if names}

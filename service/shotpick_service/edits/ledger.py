"""The net effect of a log's edits, which can be laid over any bundle."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby

from shotpick import Example, Selector
from shotpick.schema.origin import Origin
from shotpick_service.edits.log import Edit, Position
from shotpick_service.edits.pools import Pools
from shotpick_service.pages import pages

Entries = dict[str, tuple[int, Example | None]]
"""For each edited id, in the order last touched: that revision, and its example unless removed."""

_CHUNK_ROWS = 1000
_KEY_BYTES = 3000


def stored_size(example: Example | None) -> int:
    """Estimate the bytes that an edited id takes in a store: its example, with its keys."""
    return example.size + _KEY_BYTES if example else 100


@dataclass
class Ledger:
    """What each edited id now holds. Only whoever holds its selector's lock may change it."""

    log: str | None = None
    revision: int = 0
    entries: dict[str, Entries] = field(default_factory=dict)
    """By namespace, with "" for the shared pool. So are `touched` and `sizes`."""
    stamps: list[str] = field(default_factory=list)
    touched: dict[str, int] = field(default_factory=dict)
    """The revision of the latest edit."""
    sizes: Counter[str] = field(default_factory=Counter)
    read_bytes: int = 0
    """Of all the single edits that it has taken in."""

    @property
    def stamp(self) -> str:
        return self.stamps[-1] if self.stamps else ""

    @property
    def position(self) -> Position:
        return Position(self.log, self.revision, self.stamp)

    def copy(self) -> "Ledger":
        return replace(
            self,
            entries={name: dict(entries) for name, entries in self.entries.items()},
            stamps=list(self.stamps),
            touched=dict(self.touched),
            sizes=Counter(self.sizes),
        )

    def record(self, edit: Edit) -> None:
        """Take in the next edit, or a chunk of a snapshot."""
        namespace = edit.namespace
        if not edit.revisions:
            self.revision += 1
            self.stamps.append(edit.stamp)
            self.read_bytes += edit.size
        if edit.drop:
            for table in (self.entries, self.touched, self.sizes):
                table.pop(namespace, None)
            return
        entries = self.entries.setdefault(namespace, {})
        changed = [*((name, None) for name in edit.remove), *((e.id, e) for e in edit.add)]
        revisions = edit.revisions or [self.revision] * len(changed)
        for (name, example), revision in zip(changed, revisions, strict=True):
            if name in entries:
                self.sizes[namespace] -= stored_size(entries.pop(name)[1])
            entries[name] = revision, example
            self.sizes[namespace] += stored_size(example)
        self.touched[namespace] = max([self.touched.get(namespace, 0), *revisions])

    def last_edited(self, namespace: str, name: str) -> int:
        """Return the revision that last changed what a namespace sees under this id, or 0."""
        own, shared = (self.entries.get(n, {}).get(name, (0, None)) for n in (namespace, ""))
        return own[0] if own[1] else max(own[0], shared[0])

    def holds(self, origin: Origin, stamp: str | None = None) -> bool:
        """Tell whether an export came from this history. `stamp` is the store's, at that point."""
        if stamp is None:
            stamp = "".join(self.stamps[origin.pool_revision - 1 : origin.pool_revision])
        # An export without a stamp is of format 1, and so was every edit before it.
        return origin.log == self.log and stamp.startswith(origin.stamp or "1")

    def since(self, origin: Origin | None) -> int:
        """Return the revision up to which a bundle has the shared pool's edits built in."""
        return origin.pool_revision if origin and self.holds(origin) else 0

    def chunks(self, pools: Pools | None = None) -> Iterator[Edit]:
        """Yield the ledger as a few large edits, with whatever keys `pools` has for them."""
        for namespace, entries in sorted(self.entries.items()):
            built_in = pools.since if pools and not namespace else 0
            for _, run in groupby(entries.items(), lambda item, at=built_in: item[1][0] <= at):  # type: ignore[misc]
                for part in pages(run, lambda item: stored_size(item[1][1]), _CHUNK_ROWS):
                    gone = {name: revision for name, (revision, example) in part if not example}
                    kept = [(revision, example) for _, (revision, example) in part if example]
                    add = [example for _, example in kept]
                    keyed = pools.keys_of(namespace, add) if pools and add else None
                    revisions = [*gone.values(), *(revision for revision, _ in kept)]
                    yield Edit(add, list(gone), namespace, keyed=keyed, revisions=revisions)

    def pools_over(self, base: Selector, known: Pools | None = None) -> tuple[Pools, list[str]]:
        """Lay the edits that a bundle lacks over it. Also say why any had to be left out."""
        same = known and known.shared.manifest.version == base.manifest.version
        return Pools(base, self.since(base.manifest.origin)).applied(
            self.chunks(known if same else None)
        )

    def lost_in(self, other: "Ledger") -> dict[str, list[str]]:
        """List, by namespace, the ids whose last edit here is not in the `other` history."""
        pairs = zip(self.stamps, other.stamps, strict=False)
        common = sum(mine == theirs for mine, theirs in pairs) if self.log == other.log else 0
        found = {
            namespace: [name for name, (revision, _) in entries.items() if revision > common]
            for namespace, entries in self.entries.items()
        }
        return {namespace: names for namespace, names in found.items() if names}

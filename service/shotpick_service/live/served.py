"""What requests see of a selector at one instant."""

from collections.abc import Mapping
from typing import NamedTuple

from shotpick import Selector
from shotpick_service.edits.ledger import Ledger
from shotpick_service.edits.log import Position
from shotpick_service.edits.pools import Pools
from shotpick_service.versions import KNN


class Served(NamedTuple):
    """All that one selector serves at one moment.

    It is replaced whole, so that a request sees one consistent state.
    """

    base: Selector
    """The default version, with no edits."""
    position: Position
    pools: Pools
    others: Mapping[str, Pools]
    """The other versions that are loaded."""
    touched: Mapping[str, int]
    """For each namespace, the revision of its latest edit."""
    ledger: Ledger
    """It may have gone on past `position`."""

    @property
    def selector(self) -> Selector:
        """The default version, with the shared pool's edits."""
        return self.pools.shared

    def has(self, version: str) -> bool:
        return version in (KNN, self.base.manifest.version) or version in self.others

    def view(self, namespace: str | None, version: str | None = None) -> Selector:
        """Return what a request selects from. Only the event loop may call it."""
        found = self.others.get(version or "", self.pools).view(namespace)
        return found.as_knn if version == KNN else found

    def last_edits(self, namespace: str) -> list[str]:
        """Return the stamps of the latest edits that this namespace can see."""
        revisions = (self.touched.get(name) for name in ("", namespace))
        return [self.ledger.stamps[revision - 1] if revision else "" for revision in revisions]

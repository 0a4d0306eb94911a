"""What requests select from: the shared pool, and each namespace's own."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress

from cachetools import LRUCache

from shotpick import DataError, Example, Selector
from shotpick.pool import Pool, Segment
from shotpick.pool.overlay import Overlay
from shotpick.prompts.template import InputCheck
from shotpick_service.edits.keyed import Keyed, pack, unpack
from shotpick_service.edits.log import Edit

_VIEW_ROWS = 1_000_000  # In all the views that are kept, each of which costs 41 bytes.


@dataclass(frozen=True, eq=False)
class Pools:
    """Never changed: an edit makes new ones."""

    shared: Selector
    since: int = 0
    """Edits of the shared pool up to this revision are built into the bundle."""
    own: Mapping[str, Pool] = field(default_factory=dict)

    def view(self, namespace: str | None) -> Selector:
        """What a namespace selects from. Only the event loop may call it."""
        if not namespace or namespace not in self.own:
            return self.shared
        if namespace not in self._views:
            self._views[namespace] = replace(
                self.shared, pool=Overlay(self.shared.pool, self.own[namespace])
            )
        return self._views[namespace]

    def pool(self, namespace: str | None) -> Pool:
        """What a namespace may list and edit."""
        if not namespace:
            return self.shared.pool
        return self.own[namespace] if namespace in self.own else self.shared.pool.emptied()

    def keys_of(self, namespace: str, examples: Sequence[Example]) -> Keyed | None:
        rows = self.pool(namespace).added([example.id for example in examples])
        return pack(rows, self.shared.manifest.version) if rows else None

    def applied(self, edits: Iterable[Edit], revision: int) -> tuple["Pools", list[str]]:
        """At `revision`; and why any example was left out. Only chunks may predate `since`."""
        shared, own, misfits = self.shared, dict(self.own), list[str]()
        for edit in edits:
            if edit.drop:
                own.pop(edit.namespace, None)
                continue
            edit = self._unbuilt(edit)
            rows, left_out = _rows(shared, edit, misfits)
            if not edit.namespace:
                shared = shared.with_rows(rows, [*edit.remove, *left_out], revision)
            else:
                before = own[edit.namespace] if edit.namespace in own else shared.pool.emptied()
                own[edit.namespace] = before.edited(rows, [*edit.remove, *left_out])
        return Pools(replace(shared, pool_revision=revision), self.since, own), misfits

    def _unbuilt(self, edit: Edit) -> Edit:
        if edit.namespace or min(edit.revisions, default=self.since + 1) > self.since:
            return edit
        late = [revision > self.since for revision in edit.revisions]
        add = list(compress(edit.add, late[len(edit.remove) :]))
        return Edit(add, list(compress(edit.remove, late)))

    @cached_property
    def _views(self) -> LRUCache[str, Selector]:
        return LRUCache(max(2, _VIEW_ROWS // (len(self.shared.pool.alive) + 1000)))


def _rows(selector: Selector, edit: Edit, misfits: list[str]) -> tuple[Segment | None, list[str]]:
    """An edit's examples with their keys, and the ids of those that do not fit this bundle."""
    if stored := unpack(edit.keyed, edit.add, selector.manifest.version):
        return stored, []
    check, fitting, left_out = InputCheck(selector.manifest.template), [], []
    for example in edit.add:
        try:
            check(example)
            fitting.append(example)
        except DataError as error:
            misfits.append(str(error))
            left_out.append(example.id)
    return selector.model.segment(fitting) if fitting else None, left_out

"""What requests select from: the shared pool, and each namespace's own."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

from cachetools import LRUCache

from shotpick import DataError, Example, Selector
from shotpick.pool import Pool, Segment
from shotpick.pool.overlay import Overlay
from shotpick.prompts.checks import InputCheck
from shotpick_service.edits.keyed import Keyed, pack, unpack
from shotpick_service.edits.log import Edit

_VIEW_ROWS = 1_000_000  # In all the views that are kept, each of which costs 41 bytes.


def _view_rows(entry: tuple[Pool, Selector]) -> int:
    return min(_VIEW_ROWS // 2, len(entry[1].pool.alive) + 1000)


@dataclass(frozen=True, eq=False)
class Pools:
    """One version's pools at one revision. An edit makes new ones, which share all the rest."""

    shared: Selector
    since: int = 0
    """Edits of the shared pool up to this revision are built into the bundle."""
    own: Mapping[str, Pool] = field(default_factory=dict)

    views: LRUCache[str, tuple[Pool, Selector]] = field(
        default_factory=lambda: LRUCache(_VIEW_ROWS, _view_rows)
    )
    """Each namespace's selector, with the own pool that it was made for."""

    def view(self, namespace: str | None) -> Selector:
        """Return what a namespace selects from. Only the event loop may call it."""
        if not namespace or (own := self.own.get(namespace)) is None:
            return self.shared
        if (found := self.views.get(namespace)) is None or found[0] is not own:
            view = replace(self.shared, pool=Overlay(self.shared.pool, own))
            found = self.views[namespace] = own, view
        return found[1]

    def pool(self, namespace: str | None) -> Pool:
        """Return what a namespace may list and edit."""
        if not namespace:
            return self.shared.pool
        return self.own[namespace] if namespace in self.own else self.shared.pool.emptied()

    def keys_of(self, namespace: str, examples: Sequence[Example]) -> Keyed | None:
        rows = self.pool(namespace).added([example.id for example in examples])
        return pack(rows, self.shared.key_maker) if rows else None

    def applied(self, edits: Iterable[Edit]) -> tuple["Pools", list[str]]:
        """Apply edits, and say why any example was left out. Only chunks may predate `since`."""
        shared, own, misfits = self.shared, dict(self.own), list[str]()
        for edit in edits:
            if edit.drop:
                own.pop(edit.namespace, None)
                continue
            edit = self._unbuilt(edit)
            rows, left_out = _rows(shared, edit, misfits)
            if not edit.namespace:
                shared = shared.with_rows(rows, [*edit.remove, *left_out])
            else:
                before = own[edit.namespace] if edit.namespace in own else shared.pool.emptied()
                own[edit.namespace] = before.edited(rows, [*edit.remove, *left_out])
        if shared is self.shared:  # The other namespaces keep their views.
            return replace(self, own=own), misfits
        return Pools(shared, self.since, own), misfits

    def _unbuilt(self, edit: Edit) -> Edit:
        if edit.namespace or min(edit.revisions, default=self.since + 1) > self.since:
            return edit
        late = [revision > self.since for revision in edit.revisions]
        add = list(compress(edit.add, late[len(edit.remove) :]))
        return Edit(add, list(compress(edit.remove, late)))


def _rows(selector: Selector, edit: Edit, misfits: list[str]) -> tuple[Segment | None, list[str]]:
    """Key an edit's examples, and list the ids of those that do not fit this bundle."""
    if stored := unpack(edit.keyed, edit.add, selector.key_maker):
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

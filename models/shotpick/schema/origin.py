"""Where an exported pool came from, so that a bundle retrained on it replays only later edits."""

import json
from dataclasses import asdict, dataclass
from typing import Any

from shotpick.errors import DataError

FORMAT = 4
"""Earlier exports open as they are. Before 4, the rows of a log were masked by patterns alone."""
_KEY = "shotpick_export"


@dataclass(frozen=True)
class Origin:
    """Says which server and revision a pool was exported from.

    Written as the first line of an export, and kept in the manifest of a bundle made from it.
    """

    log: str | None
    """Identifies the edit log. Revisions of another log say nothing about this pool."""
    pool_revision: int
    stamp: str | None = None
    """Of the edit with that revision. After a restore, another edit may have its number."""

    def header(self, template: dict[str, Any] | None = None) -> str:
        return json.dumps({_KEY: {"format": FORMAT, **asdict(self), "template": template}})


def parse_origin(row: Any) -> Origin | None:
    """Return the origin that a row declares, or None if it is not an export's header."""
    if not (isinstance(row, dict) and _KEY in row):
        return None
    match row[_KEY]:
        case {"format": int(found)} if found > FORMAT:
            raise DataError(f"this export has format {found}; upgrade Shotpick to read it")
        case {"log": str() | None as log, "pool_revision": int(revision)}:
            stamp = row[_KEY].get("stamp")
            return Origin(log, revision, stamp if isinstance(stamp, str) else None)
    raise DataError(f'the "{_KEY}" line is damaged; export the pool again')


def exported_template(row: dict[str, Any]) -> dict[str, Any] | None:
    match row.get(_KEY):
        case {"template": dict(template)}:
            return template
    return None


def is_masked_by_words(header: dict[str, Any]) -> bool:
    """Tell from an export's first line whether today's rule has masked the rows of a log."""
    return header[_KEY].get("format") == FORMAT  # type: ignore[no-any-return]

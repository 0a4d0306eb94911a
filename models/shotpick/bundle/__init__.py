"""The bundle: a folder that holds all that a server needs."""

from shotpick.bundle.manifest import Manifest, read_manifest
from shotpick.bundle.model import Model
from shotpick.bundle.publish import check_destination
from shotpick.bundle.read import Bundle
from shotpick.bundle.write import write_bundle

__all__ = ["Bundle", "Manifest", "Model", "check_destination", "read_manifest", "write_bundle"]

import hashlib
import json
import shutil

import numpy as np
import pytest

from shotpick import BundleError, DataError, Example, Selector
from shotpick.bundle import publish
from shotpick.bundle.manifest import content_version
from shotpick.bundle.versions import kept_folder
from support.rows import ids, topic_rows


def reseal(bundle, **changes):
    """Make the checksums and version fit whatever the folder now holds."""
    fields = json.loads((bundle / "manifest.json").read_text()) | changes
    if "files" not in changes:
        for name in fields["files"]:
            fields["files"][name] = hashlib.sha256((bundle / name).read_bytes()).hexdigest()
    (bundle / "manifest.json").write_text(json.dumps(fields | {"version": content_version(fields)}))


@pytest.mark.parametrize("encoder_is_open", [False, True])
@pytest.mark.parametrize("damage", ["cut", "flip", "delete"])
def test_any_damaged_file_is_refused_by_name(trained_bundle, tmp_path, damage, encoder_is_open):
    bundle, encoders = shutil.copytree(trained_bundle, tmp_path / "copy"), {}
    if encoder_is_open:
        Selector.load(bundle, encoders=encoders)
    for path in sorted(bundle.iterdir()):
        whole = path.read_bytes()
        if damage == "delete":
            path.unlink()
        else:
            half = len(whole) // 2
            rest = bytes([whole[half] ^ 1]) + whole[half + 1 :] if damage == "flip" else b""
            path.write_bytes(whole[:half] + rest)
        with pytest.raises(BundleError, match=path.name):
            Selector.load(bundle, encoders=encoders)
        path.write_bytes(whole)


def test_three_vectors_for_two_examples_are_refused(make_bundle):
    bundle = make_bundle(topic_rows(2))
    np.save(bundle / "keys.npy", np.zeros((3, 64), np.float32))
    reseal(bundle)
    with pytest.raises(BundleError, match=r"keys.npy holds \(3, 64\).*\(2, 64\)"):
        Selector.load(bundle)


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"format": 99}, "upgrade"), ({"files": {"../secret": ""}}, "outside the bundle")],
)
def test_unreadable_manifests(make_bundle, changes, message):
    bundle = make_bundle(topic_rows(2))
    reseal(bundle, **changes)
    with pytest.raises(BundleError, match=message):
        Selector.load(bundle)


def test_the_version_follows_the_content(make_selector):
    versions = [make_selector(topic_rows(n)).manifest.version for n in (5, 5, 6)]
    assert versions[0] == versions[1] != versions[2]


def test_a_loaded_selector_outlives_damage_to_its_files(make_bundle):
    bundle = make_bundle(topic_rows(20))
    selector = Selector.load(bundle)
    for path in bundle.iterdir():
        path.write_bytes(b"")
    assert len(ids(selector.select("dog"))) == 4


def test_a_failed_build_leaves_the_old_bundle_and_no_litter(make_bundle, tmp_path):
    bundle = make_bundle(topic_rows(3))
    with pytest.raises(DataError, match="is an object"):
        make_bundle([*topic_rows(9), Example(input={"a": 1}, output=1)], out=bundle)
    assert len(Selector.load(bundle).pool) == 3
    assert list(tmp_path.iterdir()) == [bundle]


@pytest.mark.parametrize("can_exchange", [True, False])
def test_rebuilding_keeps_a_users_own_files(make_bundle, tmp_path, monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(publish, "_RENAME_EXCHANGE", 1 << 20)  # The kernel refuses this flag.
    bundle = make_bundle(topic_rows(3))
    (bundle / "notes.txt").write_text("mine")
    make_bundle(topic_rows(7), out=bundle)
    assert len(Selector.load(bundle).pool) == 7
    assert (bundle / "notes.txt").read_text() == "mine"
    assert {*tmp_path.iterdir()} == {bundle, kept_folder(bundle)}


def test_a_folder_that_is_no_bundle_is_never_replaced(make_bundle, tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "my web app"}')
    with pytest.raises(BundleError, match="not a bundle"):
        make_bundle(topic_rows(3), out=tmp_path)

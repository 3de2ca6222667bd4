import errno
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from fsbench.data import pixels as decoding
from fsbench.data import store
from fsbench.data.cards import cards
from fsbench.data.layouts import archives
from fsbench.data.prepare import find, prepare
from fsbench.errors import UserError

pytestmark = pytest.mark.usefixtures("stores")


def test_a_split_is_sorted_read_only_and_never_enlarged(write, png, pixels):
    names = [(label, stem) for label in ("Zebra", "ant", "émeu") for stem in ("10", "9", "a", "a-b")]
    split = find(write({f"{label}/{stem}.png": png(label, stem) for label, stem in names})).split("all", 84)
    assert [
        (split.classes[label], stem) for label, stem in zip(split.labels, split.stems, strict=True)
    ] == sorted(names)
    np.testing.assert_array_equal(split.images, [pixels(*name) for name in sorted(names)])
    assert isinstance(split.images, np.memmap) and not split.images.flags.writeable
    assert split.labels.dtype == np.int64


@pytest.mark.parametrize("rows", [1, 3, 7])
def test_rows_keep_their_places_across_chunks(rows, class_folders, pixels, monkeypatch):
    monkeypatch.setattr(decoding, "CHUNK_BYTES", rows * 8 * 8 * 3)
    split = prepare("omniglot", class_folders(["Greek/character01"], images=10)).split("all", 8)
    expected = [~np.rot90(pixels("Greek/character01", n), turns) for turns in range(4) for n in range(10)]
    np.testing.assert_array_equal(split.images, expected)


def test_a_copy_outlives_its_source_and_its_successors(class_folders, pixels):
    first = prepare("miniimagenet", source := class_folders(["n01532829"]))
    second = prepare("miniimagenet", class_folders(["n01532829"], images=3))
    shutil.rmtree(source)
    assert find("miniImageNet").fingerprint == second.fingerprint != first.fingerprint
    opened = store.load("miniimagenet", first.fingerprint)
    expected = [
        Image.fromarray(pixels("n01532829", n)).resize((5, 5), Image.Resampling.BICUBIC) for n in range(2)
    ]
    np.testing.assert_array_equal(opened.split("train", 5).images, expected)
    assert opened.split("val", 5).images.shape == (0, 5, 5, 3)


def test_only_a_whole_copy_at_full_size_is_the_benchmark(class_folders, monkeypatch):
    card = replace(cards()["dogs"], split={"train": "1"}, images={"train": 2}, min_side=8)
    monkeypatch.setitem(cards(), "dogs", card)
    assert prepare("dogs", source := class_folders(["Chihuahua"])).benchmark
    monkeypatch.setitem(cards(), "dogs", replace(card, images={"train": 3}, min_side=9))
    assert prepare("dogs", source).differences == [
        "its splits have 2 / 0 / 0 images, not 3 / 0 / 0",
        "its images were reduced to 8 px",
    ]


def test_demo_is_the_same_everywhere():
    demo = find("demo")
    assert [list(demo.counts(split).values()) for split in ("train", "val", "test")] == [
        [40] * n for n in (40, 12, 12)
    ]
    assert (demo.fingerprint, demo.max_side, demo.benchmark) == ("cdcca2a1fd44", 32, False)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cars", "Kaggle.*\nThen run: fsbench prepare cars --source PATH"),
        ("cub-feat", "fsbench prepare cub --source PATH"),
        ("omniglott", "Did you mean omniglot"),
    ],
)
def test_a_missing_dataset_says_what_to_do(name, message):
    with pytest.raises(UserError, match=message):
        find(name)


def test_a_newer_store_is_refused(class_folders):
    dataset = find(class_folders())
    (dataset.folder / store.MANIFEST).write_text(json.dumps({"format": store.FORMAT + 1}))
    with pytest.raises(UserError, match="newer fsbench"):
        store.load(dataset.name, dataset.fingerprint)


def test_unreadable_images_are_all_named_and_skipped_only_on_request(class_folders, write, png):
    clean = find(class_folders(folder="clean"))
    source = class_folders()
    write({"cat/cut.png": png(1)[:90], "emu/page.jpg": "<html>"})
    (source / "dog/gone.png").symlink_to("nowhere.png")
    with pytest.raises(UserError, match=f"fsbench prepare {source} --skip-unreadable") as refusal:
        find(source)
    assert all(name in str(refusal.value) for name in ("cat/cut.png", "emu/page.jpg", "dog/gone.png"))
    assert store.latest("photos") is None
    prepare(source, skip_unreadable=True)
    dataset = find(source)
    assert len(dataset.skipped) == 3 and "unreadable files were skipped (3)" in dataset.differences
    np.testing.assert_array_equal(dataset.split("all", 8).images, clean.split("all", 8).images)
    assert dataset.fingerprint == clean.fingerprint


def test_twenty_jobs_do_the_work_once(class_folders, monkeypatch):
    source, decoded, decode = class_folders(), [], decoding.decode
    monkeypatch.setattr(decoding, "decode", lambda *given: decoded.append(given[1]) or decode(*given))
    with ThreadPoolExecutor(20) as pool:  # each opens the lock file for itself, as a process would
        splits = list(pool.map(lambda _: find(source).split("all", 4), range(20)))
    assert sorted(decoded) == [4] * 6 + [8] * 6 and all(len(split.images) == 6 for split in splits)


def test_a_killed_prepare_leaves_no_store(class_folders, stores):
    source = class_folders()
    code = (
        "import os, sys; from fsbench.data import pixels, prepare; "
        "pixels.decode = lambda *_: os.kill(os.getpid(), 9); prepare.find(sys.argv[1])"
    )
    assert subprocess.run([sys.executable, "-c", code, source]).returncode == -signal.SIGKILL
    assert store.prepared_names() == [] and not list(stores.glob(f"**/{store.MANIFEST}"))
    assert len(find(source).split("all", 8).images) == 6 and not list(stores.glob("**/.partial*"))


@pytest.mark.parametrize("room", [500, 5_000, 15_000])
def test_a_full_disk_leaves_no_store(room, class_folders, write, stores):
    Image.new("RGB", (84, 84)).save(plain := BytesIO(), "PNG")
    class_folders()
    source = write({"cat/plain.png": plain.getvalue()})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(UserError, match=f"Cannot write.*({os.strerror(errno.EFBIG)}|disk).*Make room"):
            find(source)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.name for path in (stores / "photos").iterdir() if path.name != "lock"] == []


@pytest.mark.parametrize("kind", ["zip", "tar", "link"])
@pytest.mark.parametrize("target", ["../../../../../../outside.png", "{}/outside.png"])
def test_an_archive_member_cannot_leave_its_folder(kind, target, tmp_path):
    path, name = tmp_path / ("a.zip" if kind == "zip" else "a.tar"), target.format(tmp_path)
    if kind == "zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr(name, b"")
    else:
        member = tarfile.TarInfo(name if kind == "tar" else "cat.png")
        if kind == "link":
            member.type, member.linkname = tarfile.SYMTYPE, name
        with tarfile.open(path, "w") as archive:
            archive.addfile(member)
    with pytest.raises(UserError, match=f"{path.name} is refused"):
        find(path)
    assert not list(tmp_path.glob("**/outside.png"))


@pytest.mark.parametrize("kind", ["zip", "gztar"])
@pytest.mark.parametrize("limit", ["MAX_GIGABYTES", "MAX_MEMBERS", "MAX_MEGABYTES"])
def test_an_archive_past_a_limit_is_refused(kind, limit, class_folders, tmp_path, monkeypatch):
    monkeypatch.setattr(archives, limit, 0)
    with pytest.raises(UserError, match="the limit of 0"):
        find(shutil.make_archive(tmp_path / "a", kind, class_folders()))


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar"])
@pytest.mark.parametrize("share", [0.3, 0.4, 0.5])
def test_an_archive_that_is_cut_short_is_refused(kind, share, class_folders, tmp_path):
    path = shutil.make_archive(tmp_path / "a", kind, class_folders(images=9))
    os.truncate(path, int(os.stat(path).st_size * share) // 512 * 512)  # noqa: PTH116
    with pytest.raises(UserError, match="cut short"):
        find(path)

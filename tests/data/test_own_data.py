import os
import shutil
import unicodedata
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fsbench.data.prepare import find, prepare
from fsbench.data.splits import assign
from fsbench.errors import UserError

pytestmark = pytest.mark.usefixtures("stores")

BIRDS = [f"bird {letter}{letter}" for letter in "abcdefghijklmno"]
THREE = {"cat": 2, "dog": 2, "owl": 2}


def sizes(dataset):
    return [len(dataset.counts(split)) for split in ("train", "val", "test")]


def test_class_folders_are_split_by_class_alike_everywhere(class_folders, monkeypatch, tmp_path):
    dataset = find(class_folders(BIRDS))
    assert (dataset.name, sizes(dataset), dataset.benchmark) == ("photos", [5, 5, 5], False)
    monkeypatch.setenv("FSBENCH_DATA", str(tmp_path / "elsewhere"))
    assert find(class_folders(BIRDS[::-1], folder="copy")).fingerprint == dataset.fingerprint


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(2, 80), st.integers(0, 30))
def test_made_splits_are_usable_and_stay_put_as_classes_are_added(count, added):
    before = assign([(f"c{n}", None) for n in range(count)], {})
    after = assign([(f"c{n}", None) for n in range(count + added)], before)
    for made in (before, after):
        assert all(
            list(made.values()).count(split) >= min(5, len(made) // 3) for split in ("train", "val", "test")
        )
    assert before.items() <= after.items()


def test_a_missing_split_is_taken_from_the_training_classes(class_folders):
    dataset = find(class_folders([f"Training/{name}" for name in BIRDS[:12]] + ["test/owl", "test/base"]))
    assert sizes(dataset) == [7, 5, 2] and list(dataset.counts("test")) == ["base", "owl"]


@pytest.mark.parametrize(
    "pattern", ["{split}/{name}", "{name}/{split}", "{split}_set/{name}", "Seg{split}/Seg{split}/{name}"]
)
def test_a_class_in_two_splits_is_refused_until_pooled(pattern, write, png):
    files = {f"{pattern.format(split=s, name=n)}/1.png": png(s, n) for s in ("train", "test") for n in THREE}
    with pytest.raises(UserError, match=r"'cat' is in two splits.*--pool"):
        find(source := write(files))
    prepare(source, pool=True)
    assert find(source).counts("all") == THREE and find(source).split("all", 8).stems[:2] == ["1", "1~2"]


@pytest.mark.parametrize(
    "pattern", ["a/b/{}/{}.png", "train/{}/{}.png", "{}/images/{}.png", "{0}/{0}/{1}.png"]
)
def test_wrapping_folders_change_nothing(pattern, class_folders, write, png):
    wrapped = write({pattern.format(name, n): png(name, n) for name in THREE for n in range(2)}, "wrapped")
    assert find(wrapped).fingerprint == find(class_folders()).fingerprint


def test_a_stray_image_never_merges_a_group_of_classes(class_folders):
    with pytest.raises(UserError, match="Greek holds images beside its folders"):
        find(class_folders(["Greek", "Greek/alpha", "Greek/beta", "Latin/a", "Latin/b"]))


def test_nested_and_loose_images_are_announced(class_folders, write, png, caplog):
    class_folders(["Greek/alpha", "Greek/beta", "Greek/beta/more", "Latin/alpha"])
    dataset = find(write({"cover.jpg": png("cover")}))
    assert dataset.counts("all") == {"Greek/alpha": 2, "Greek/beta": 4, "Latin/alpha": 2}
    assert "belong to no class" in caplog.text and "'Greek/alpha'" in caplog.text
    assert "beta holds images, so its folders count as the same class" in caplog.text


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (["2019", "2020"], "2019/cat and 2020/cat are one class"),
        (["train", "holdout"], "holdout/.* no split"),
    ],
)
def test_one_class_never_passes_for_two(groups, message, class_folders):
    with pytest.raises(UserError, match=message):
        find(class_folders([f"{group}/{name}" for group in groups for name in THREE]))


@pytest.mark.parametrize("other", ["barn_owl", "Barn-owl", "barn owl.", "\uff42arn owl"])
def test_two_spellings_of_a_class_are_refused(other):
    with pytest.raises(UserError, match="differ only in"):
        assign([("barn owl", "train"), (other, "test")], {})


def test_classes_that_sound_like_splits_are_classes(class_folders):
    names = ["base camp", "goat", "training camp"]
    assert list(find(class_folders(names)).counts("all")) == names


def test_a_test_folder_without_classes_is_not_a_class(class_folders):
    assert find(class_folders(["train/cat", "train/dog", "train/owl", "test"])).counts("all") == THREE


def test_control_characters_in_a_name_never_reach_a_terminal(class_folders):
    assert list(find(class_folders(["\x1b[2Jcat", "dog"])).counts("all")) == [r"\x1b[2Jcat", "dog"]


def test_untidy_folders(class_folders, write, png, tmp_path):
    cafe = unicodedata.normalize("NFD", "café au lait")
    litter = [
        ".DS_Store",
        "cat/._0.png",
        "__MACOSX/cat/0.png",
        "cat/Thumbs.db",
        "cat/.ipynb_checkpoints/0.png",
    ]
    source = write(
        {f"{cafe}/É 1.JPG": png(1), os.fsdecode(b"cat/\xe9.png"): png(2)} | dict.fromkeys(litter, "x")
    )
    outside = class_folders(folder="outside")
    (source / "dog").symlink_to(outside / "dog")
    (source / "cat/link.png").symlink_to(outside / "cat/0.png")
    (source / "cat/loop").symlink_to(source)
    assert find(source).counts("all") == {"café au lait": 1, "cat": 2, "dog": 2}
    (source / "owl").symlink_to(tmp_path / "unmounted")
    with pytest.raises(UserError, match="owl is a link"):
        find(source)


def test_zip_names_as_macos_and_powershell_write_them(png, tmp_path):
    with zipfile.ZipFile(path := tmp_path / "photos.zip", "w") as archive:
        archive.writestr("cafXX/1.png", png(1))
        archive.writestr("dog\\1.png", png(2))
    path.write_bytes(path.read_bytes().replace(b"cafXX", "café".encode()))
    assert list(find(path).counts("all")) == ["café", "dog"]


def test_a_change_to_the_source_is_noticed(class_folders, write, png, pixels):
    source = class_folders(BIRDS)
    first = find(source)
    stamp = (source / "bird aa/0.png").stat()
    write({"bird aa/0.png": png("other")})
    os.utime(source / "bird aa/0.png", ns=(stamp.st_atime_ns, stamp.st_mtime_ns))  # as `cp -p` would
    np.testing.assert_array_equal(find(source).split("all", 8).images[0], pixels("other"))
    class_folders(["heron", "wren"])
    grown = find("photos")
    assert len(grown.counts("all")) == 17 and grown.counts("test") == first.counts("test")
    shutil.rmtree(source)
    assert find("photos").fingerprint == grown.fingerprint
    with pytest.raises(UserError, match="no file or folder"):
        find(source)


def test_a_folder_never_takes_a_benchmarks_name(class_folders, monkeypatch, tmp_path):
    class_folders(folder="cars")
    monkeypatch.chdir(tmp_path)
    assert find("./cars").name == "cars-own"
    with pytest.raises(UserError, match=r"fsbench prepare cars --source PATH\n.* \./cars"):
        find("cars")


def test_identities_match_the_same_class_and_no_other(class_folders, write, png):
    def shared(ours, theirs):
        known = set().union(*theirs.identities("all").values())
        return [name for name, identities in ours.identities("all").items() if identities & known]

    cub = prepare("cub", class_folders(["001.Black_footed_Albatross", "002.Laysan_Albatross"], folder="cub"))
    renamed = {f"b7/{n}.png": png("002.Laysan_Albatross", n) for n in range(2)}
    write(renamed)
    mine = find(class_folders(["Black-footed albatross", "class_1", "17", "type A+", "type A-"], images=1))
    assert shared(mine, cub) == ["Black-footed albatross", "b7"]
    assert shared(mine, find(class_folders(["class_1", "17", "b7"], images=3, folder="other"))) == []
    assert not mine.identities("all")["type A+"] & mine.identities("all")["type A-"]


CLEAN = "path,label\n" + "".join(f"{name}/{n}.png,{name}\n" for name in THREE for n in range(2))
SAVED_AS = {
    "excel": "\ufeff"
    + CLEAN.replace(",", ";").replace("\n", "\r\n").replace("path;label", "File Name;LABEL"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "titled": "sep=,\nMy photos,\n\n" + CLEAN.replace("\n", "\n,\n\n"),
    "padded": CLEAN.replace(",", " , ").replace("\n", " ,,\n"),
    "backslashes": CLEAN.replace("/", "\\"),
    "another machine": CLEAN.replace("\n", "\nC:\\Users\\me\\photos\\", 6),
    "reordered": "".join(
        f'{n},"{b}","{a}"\n' for n, (a, b) in enumerate(x.split(",") for x in CLEAN.split())
    ),
    "headless": CLEAN.partition("\n")[2],
    "repeated row": CLEAN + "cat/0.png,cat\n",
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_csv_as_users_save_it(form, class_folders, write):
    expected = find(class_folders()).fingerprint
    assert find(write({"labels.csv": SAVED_AS[form]}) / "labels.csv").fingerprint == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("owl\n", "héron\n").encode("cp1252"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.replace("path,label", "a,b"), "no header line"),
        (CLEAN.replace("label", "label,Label"), "two columns named"),
        (CLEAN + "x.png,\n", "line 8: it needs both"),
        (CLEAN + "x.png,owl, barn\n", "line 8: it has more columns"),
        (CLEAN + 'x.png,"owl\n', "quotes"),
        (CLEAN + "cat/0.png,dog\n", "also listed as 'cat'"),
        (CLEAN + "cat/9.png,cat\n", r"cat/9\.png: no such file"),
        (CLEAN.replace("owl\n", "Owl\n", 1), "differ only in letter case"),
        ("path,label,split\ncat/0.png,cat,holdout\n", "'holdout' is not train"),
        ("path,label\n", "no image"),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)
def test_a_doubtful_csv_is_refused_with_the_cause(content, message, class_folders, write):
    class_folders()
    with pytest.raises(UserError, match=message):
        find(write({"labels.csv": content}) / "labels.csv")


def test_a_csv_in_a_flat_folder_gives_labels_and_splits_and_is_watched(write, png):
    rows = "filename,class,split\n0.png,cat,Train\n1.png,dog,validation\n2.png,owl,test\n"
    source = write({f"{n}.png": png(n) for n in range(3)} | {"labels.csv": rows})
    assert [find(source).counts(split) for split in ("train", "val")] == [{"cat": 1}, {"dog": 1}]
    write({"labels.csv": rows.replace("owl", "emu")})
    assert find(source).counts("test") == {"emu": 1}


def test_folders_are_no_classes_if_a_csv_beside_them_has_others(class_folders, write):
    class_folders(["batch1", "batch2"])
    rows = "image_id,label\nbatch1/0.png,cat\nbatch1/1.png,dog\nbatch2/0.png,owl\n"
    with pytest.raises(UserError, match=r"labels\.csv has other classes"):
        find(source := write({"labels.csv": rows}))
    assert list(find(source / "labels.csv").counts("all")) == list(THREE)


def test_a_missing_file_is_not_replaced_by_its_namesake(class_folders, write):
    class_folders(["new/cat", "new/dog"], images=1)
    class_folders(["old/cat"])
    rows = "path,label\nnew/cat/0.png,cat\nnew/cat/1.png,cat\nnew/dog/0.png,dog\n"
    with pytest.raises(UserError, match=r"new/cat/1\.png: no such file"):
        find(write({"labels.csv": rows}) / "labels.csv")


def test_a_card_keeps_the_splits_of_the_source_that_it_does_not_give(class_folders, write):
    class_folders([f"train/{name}" for name in BIRDS] + ["test/cat", "test/owl"])
    card = write({"pets.toml": 'source = "photos"\nsplit.val = ["bird aa"]'}, ".") / "pets.toml"
    assert [list(find(card).counts(split)) for split in ("val", "test")] == [["bird aa"], ["cat", "owl"]]


def test_a_card_of_ones_own(class_folders, write, pixels):
    class_folders()
    text = 'source = "photos"\ninvert = true\n[split]\ntest = ["cat"]\nval = ["dog"]\n'
    text += "[settings]\ntrain.flip = false\n"
    card = write({"pets.toml": "\ufeff" + text.replace("\n", "\r\n")}, ".") / "pets.toml"
    dataset = find(card)
    assert (dataset.name, dataset.settings) == ("pets", {"train": {"flip": False}})
    assert [list(dataset.counts(split)) for split in ("train", "val", "test")] == [["owl"], ["dog"], ["cat"]]
    np.testing.assert_array_equal(dataset.split("test", 8).images[0], 255 - pixels("cat", 0))
    for old, new, message in [
        ('"cat"', '"cats"', "mean cat"),
        ("dog", "cat", "two splits"),
        ("true", '"no"', "true or"),
    ]:
        card.write_text(text.replace(old, new))
        with pytest.raises(UserError, match=message):
            find(card)


@pytest.mark.parametrize(
    ("names", "message"), [(["a.png", "b.png"], "not sorted into classes"), (["notes.txt"], "no images")]
)
def test_a_folder_without_classes_is_refused(names, message, write, png):
    with pytest.raises(UserError, match=message):
        find(write(dict.fromkeys(names, png(1))))

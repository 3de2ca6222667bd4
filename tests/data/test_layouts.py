"""The same images, laid out as each distribution has them, give the same classes, splits and pixels."""

import json
import pickle
import shutil
import tarfile
from collections import defaultdict
from io import BytesIO

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from scipy.io import savemat

from fsbench.data import ilsvrc
from fsbench.data.cards import cards
from fsbench.data.prepare import find, prepare
from fsbench.errors import UserError

pytestmark = pytest.mark.usefixtures("stores")

MINI = {"n01532829": "train", "n01558993": "train", "n01855672": "val", "n01930112": "test"}
RAVI = [(split, wnid, f"{wnid}{rank:08d}") for wnid, split in MINI.items() for rank in (2, 3, 10)]


def of(split):
    return [(wnid, stem) for part, wnid, stem in RAVI if part == split]


def splits_of(dataset):
    return {name: split for split in ("train", "val", "test") for name in dataset.counts(split)}


def parquet(rows, names, image="image", label="label"):
    table = pyarrow.table(
        {
            image: [{"bytes": content, "path": path} for content, path, _ in rows],
            label: [row[2] for row in rows],
        }
    )
    features = {"info": {"features": {label: {"names": names, "_type": "ClassLabel"}}}}
    pyarrow.parquet.write_table(
        table.replace_schema_metadata({"huggingface": json.dumps(features)}), file := BytesIO()
    )
    return file.getvalue()


def ravi_lists(header="filename,label", line="{stem}.jpg,{wnid}", end="\n"):
    return {
        f"{split}.csv": end.join(
            [header, *(line.format(wnid=wnid, stem=stem) for wnid, stem in of(split)), ""]
        )
        for split in ("train", "val", "test")
    }


def closerlook_lists():
    return {
        f"filelists/{name}.json": json.dumps(
            {
                "label_names": list(MINI),
                "image_names": [f"/home/someone/source/{wnid}/{stem}.jpg" for wnid, stem in of(split)],
                "image_labels": [list(MINI).index(wnid) for wnid, _ in of(split)],
            }
        )
        for name, split in {"base": "train", "val": "val", "novel": "test"}.items()
    }


def placed(pattern):
    return lambda png: {
        pattern.format(split=split, wnid=wnid, stem=stem): png(stem) for split, wnid, stem in RAVI
    }


def hugging_face(png):
    """Its splits divide the images of every class."""
    rows = [(png(stem), f"{stem}.jpg", list(MINI).index(wnid)) for _, wnid, stem in RAVI]
    return {
        f"data/{split}-00000-of-00001.parquet": parquet(rows[start::3], list(MINI))
        for start, split in enumerate(["train", "validation", "test"])
    }


def ilsvrc_with_lists(png):
    # Sorted as text, 1000 would come before 27.
    return ravi_lists() | {
        f"train/{wnid}/{wnid}_{rank**3}.JPEG": png(f"{wnid}{rank:08d}")
        for wnid in MINI
        for rank in range(1, 12)
    }


NAMED = {
    "split folders": placed("mini_imagenet_full_size/{split}/{wnid}/{stem}.jpg"),
    "class folders": placed("data/{wnid}/{stem}.jpg"),
    "another split's folders": placed("test/{wnid}/{stem}.jpg"),
    "ravi": lambda png: placed("images/{stem}.jpg")(png) | ravi_lists(),
    "dn4": lambda png: placed("Images/{wnid}/{stem}.jpg")(png) | ravi_lists(end="\r\n"),
    "subfolders": lambda png: (
        placed("images/{wnid}/{stem}.jpg")(png) | ravi_lists(line="{wnid}/{stem}.jpg,{wnid}")
    ),
    "feat": lambda png: (
        placed("images/{stem}.jpg")(png) | ravi_lists("filename,label,a", "{stem}.jpg,{wnid},1,2,3")
    ),
    "closerlook": lambda png: placed("source/{wnid}/{stem}.jpg")(png) | closerlook_lists(),
    "two copies": lambda png: (
        placed("data/{wnid}/{stem}.jpg")(png) | placed("processed/{split}/{wnid}/{stem}.jpg")(png)
    ),
    "hugging face": lambda png: hugging_face(png) | {"assets/preview.png": png("preview")},
    "ilsvrc with lists": ilsvrc_with_lists,
}


def check_mini(dataset, pixels):
    assert splits_of(dataset) == MINI
    np.testing.assert_array_equal(dataset.split("all", 8).images, [pixels(stem) for *_, stem in RAVI])
    assert not dataset.benchmark and "lacks 96 of 100 classes" in str(dataset.differences)


@pytest.mark.parametrize("layout", NAMED)
def test_layouts_that_keep_file_names_give_one_fingerprint(layout, write, png, pixels):
    dataset = prepare("miniimagenet", write(NAMED[layout](png)))
    check_mini(dataset, pixels)
    assert dataset.split("all", 8).stems == [stem for *_, stem in RAVI]
    assert dataset.fingerprint == prepare("miniimagenet", write(NAMED["ravi"](png), "plain")).fingerprint


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar"])
@pytest.mark.parametrize("wrapper", ["", "download/mini/"])
def test_an_archive_gives_what_its_folder_does(kind, wrapper, write, png, tmp_path):
    files = NAMED["ravi"](png) | {"__MACOSX/images/._a.jpg": "x", ".DS_Store": "x"}
    folder = write({wrapper + name: content for name, content in files.items()})
    archive = shutil.make_archive(tmp_path / "mini", kind, folder)
    assert prepare("miniimagenet", archive).fingerprint == prepare("miniimagenet", folder).fingerprint


def test_one_list_stands_for_the_three(write, png, pixels):
    check_mini(prepare("miniimagenet", write(NAMED["ravi"](png)) / "train.csv"), pixels)


def tar_of(files):
    with tarfile.open(fileobj=(packed := BytesIO()), mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, BytesIO(content))
    return packed.getvalue()


def test_ilsvrc_gives_ravis_images_by_rank(write, png):
    finches = {f"n01532829_{7 * rank}.JPEG": png(rank, side=1) for rank in range(1, 1301)}
    members = {"n01532829.tar": tar_of(finches), "n01440764.tar": b"another class, which is never opened"}
    dataset = prepare("miniimagenet", write({"ILSVRC2012_img_train.tar": tar_of(members)}))
    split = dataset.split("train", 1)
    assert len(split.stems) == 600 and split.stems[:2] == ["n0153282900000005", "n0153282900000006"]
    assert ilsvrc.OTHER_IMAGES in dataset.differences  # these numbers are not ImageNet's
    incomplete = write({f"n01532829/{name}": finches[name] for name in list(finches)[:700]}, "incomplete")
    with pytest.raises(UserError, match="complete class folders"):
        prepare("miniimagenet", incomplete)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_rens_pickles(protocol, write, pixels):
    files = {}
    for split, word in {"train": "train", "val": "validation", "test": "test"}.items():
        rows = defaultdict(list)
        for row, (wnid, _) in enumerate(of(split)):
            rows[wnid].append(np.int64(row))
        content = {"image_data": np.stack([pixels(stem) for _, stem in of(split)]), "class_dict": rows}
        files[f"mini-imagenet-cache-{word}.pkl"] = pickle.dumps(content, protocol)
    check_mini(prepare("miniimagenet", write(files)), pixels)
    check_mini(prepare("miniimagenet", write(files) / "mini-imagenet-cache-test.pkl"), pixels)


def test_metaoptnets_pickles_leave_out_the_extra_images(write, pixels):
    def pickled(split, salt=()):
        numbers = {wnid: number for number, wnid in enumerate(MINI)}
        images = np.stack([pixels(stem, *salt) for _, stem in of(split)])
        return pickle.dumps(
            {"data": images, "labels": [numbers[w] for w, _ in of(split)], "catname2label": numbers}
        )

    names = {"train_phase_train": pickled("train"), "train_phase_val": pickled("train", ["extra"])}
    names |= {"val": pickled("val"), "test": pickled("test")}
    folder = write({f"miniImageNet_category_split_{name}.pickle": content for name, content in names.items()})
    check_mini(prepare("miniimagenet", folder), pixels)
    check_mini(prepare("miniimagenet", folder / "miniImageNet_category_split_val.pickle"), pixels)


def test_a_pickle_cannot_run_code(write, tmp_path):
    class Planted:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    with pytest.raises(UserError, match=r"asks for _?io\.open"):
        prepare("miniimagenet", write({"train.pkl": pickle.dumps({"image_data": Planted()})}))
    assert not (tmp_path / "ran").exists()


def test_cifar_100_pools_its_own_split(write, pixels):
    def batch(name):
        planes = np.stack([pixels(name, n, side=32).transpose(2, 0, 1).ravel() for n in range(2)])
        names = [f"{name}_{n}.png".encode() for n in range(2)]
        return pickle.dumps({b"data": planes, b"fine_labels": [0, 1], b"filenames": names}, 2)

    meta = pickle.dumps({b"fine_label_names": [b"apple", b"baby"]}, 2)
    files = {"cifar-100-python/train": batch("train"), "cifar-100-python/test": batch("test")}
    dataset = prepare("cifar-fs", write({"c.tar": tar_of(files | {"cifar-100-python/meta": meta})}) / "c.tar")
    assert splits_of(dataset) == {"apple": "train", "baby": "test"}
    np.testing.assert_array_equal(
        dataset.split("test", 32).images, [pixels(n, 1, side=32) for n in ("test", "train")]
    )


def test_tiered_pickles_name_classes_in_words(write, png, pixels):
    words = ["goldfinch, Carduelis carduelis", "brambling, Fringilla montifringilla"]
    files = {
        "train_images_png.pkl": pickle.dumps([np.frombuffer(png(n), np.uint8)[:, None] for n in range(2)], 2),
        "train_labels.pkl": pickle.dumps(
            {"label_specific": np.array([0, 1]), "label_specific_str": words}, 2
        ),
    }
    split = prepare("tieredimagenet", write(files)).split("train", 8)
    assert split.classes == ["n01530575", "n01531178"]
    np.testing.assert_array_equal(split.images, [pixels(1), pixels(0)])


def test_classes_without_names_keep_their_files_split_and_say_so(write, pixels):
    files = {}
    for split in ("train", "test"):
        np.savez(file := BytesIO(), images=np.stack([pixels(split, n) for n in range(2)]))
        files |= {
            f"{split}_images.npz": file.getvalue(),
            f"{split}_labels.pkl": pickle.dumps({"labels": [0, 1]}),
        }
    dataset = prepare("tieredimagenet", write(files))
    assert list(dataset.counts("test")) == ["test-0000", "test-0001"]
    np.testing.assert_array_equal(dataset.split("test", 8).images, [pixels("test", n) for n in range(2)])
    assert "does not name the classes" in dataset.differences[0]


CAR_NAMES = list(cards()["cars"].class_names())
CAR_IDS = [1, 2, 4, 174]
CARS = {
    "AM General Hummer SUV 2000": "train",
    "Acura RL Sedan 2012": "val",
    "Acura TL Type-S 2008": "test",
    "Ram C/V Cargo Van Minivan 2012": "val",
}


def matlab(**variables):
    savemat(file := BytesIO(), variables)
    return file.getvalue()


def annotations(fields, rows):
    boxed = [(1, 1, 8, 8, *row) for row in rows]
    return np.array(
        boxed, [(name, object) for name in ["bbox_x1", "bbox_y1", "bbox_x2", "bbox_y2", *fields]]
    )[None]


def car_layouts(png):
    names = np.array(CAR_NAMES, object)[None]
    photos = [(part, n, f"{n:05d}.jpg", png(part, n)) for part in ("train", "test") for n in CAR_IDS]
    labels = matlab(annotations=annotations(["class", "fname"], [(n, f"{n:05d}.jpg") for n in CAR_IDS]))
    devkit = {"devkit/cars_meta.mat": matlab(class_names=names), "devkit/cars_train_annos.mat": labels}
    devkit["cars_test_annos_withlabels.mat"] = labels
    merged = [(f"car_ims/{part}{name}", n, int(part == "test")) for part, n, name, _ in photos]
    merged_mat = matlab(
        class_names=names, annotations=annotations(["relative_im_path", "class", "test"], merged)
    )
    doubled = {f"cars_{part}/cars_{part}/{name}": content for part, _, name, content in photos}
    return {
        "devkit": devkit | {f"cars_{part}/{name}": content for part, _, name, content in photos},
        "doubled": devkit | doubled,
        "merged": {"cars_annos.mat": merged_mat}
        | {f"car_ims/{part}{name}": c for part, _, name, c in photos},
        "kaggle folders": {
            f"car_data/car_data/{part}/{CAR_NAMES[n - 1].replace('/', '-')}/{name}": content
            for part, n, name, content in photos
        }
        | {"anno_train.csv": "00001.jpg,39,116,569,375,14\n", "names.csv": "\n".join(CAR_NAMES)},
        "hugging face": {
            f"data/{split}-00000-of-00001.parquet": parquet(
                [
                    (content, None, n - 1)
                    for part, n, _, content in photos
                    if (part == "train") == (split == "train")
                ],
                CAR_NAMES,
            )
            for split in ("train", "test", "pixelate")
        },
        "mismatched": doubled | {"cars_annos.mat": merged_mat},
    }


@pytest.mark.parametrize("layout", ["devkit", "doubled", "merged", "kaggle folders", "hugging face"])
def test_cars_takes_the_training_images_and_dn4s_variant_takes_all(layout, write, png, pixels):
    source = write(car_layouts(png)[layout])
    dataset = prepare("cars", source)
    assert splits_of(dataset) == CARS
    np.testing.assert_array_equal(dataset.split("all", 8).images, [pixels("train", n) for n in CAR_IDS])
    assert prepare("cars-dn4", source).counts("all") == dict.fromkeys(CARS, 2)


def test_cars_with_the_wrong_annotations_is_refused(write, png):
    with pytest.raises(UserError, match=r"devkit.*wrong labels"):
        prepare("cars", write(car_layouts(png)["mismatched"]))


def test_cars_may_be_labelled_by_class_id_but_not_from_zero(write, png):
    def source(offset):
        rows = "".join(f"{n}.jpg,{n + offset}\r\n" for n in CAR_IDS)
        return write(
            {"train.csv": "filename,label\r\n" + rows} | {f"images/{n}.jpg": png(n) for n in CAR_IDS}
        )

    assert splits_of(prepare("cars", source(0))) == CARS
    with pytest.raises(UserError, match="from 0"):
        prepare("cars", source(-1))


def test_cub_and_its_variants_come_from_one_source(write, png, pixels):
    birds = list(cards()["cub"].class_names())[:4]
    files = {f"images/{bird}/Bird_{n}.jpg": png(n) for n, bird in enumerate(birds, 1)}
    files |= {f"segmentations/{bird}/Bird_{n}.png": png("mask") for n, bird in enumerate(birds, 1)}
    files["images.txt"] = "".join(f"{n} {bird}/Bird_{n}.jpg\n" for n, bird in enumerate(birds, 1))
    files["bounding_boxes.txt"] = "".join(f"{n} 1.0 3.0 4.0 4.0\n" for n in range(1, 5))
    source = write(files, "CUB_200_2011")
    cub = prepare("cub", source)
    shutil.rmtree(source)
    assert list(splits_of(cub).items()) == [
        (birds[n], s) for n, s in [(0, "train"), (2, "train"), (1, "val"), (3, "test")]
    ]
    assert set(cub.counts("all").values()) == {1}
    assert list(find("cub-frn").counts("train")) == [birds[1], birds[3]]
    np.testing.assert_array_equal(find("cub-cropped").split("test", 4).images[0], pixels(4)[3:7, 1:5])
    assert len({find(name).fingerprint for name in ("cub", "cub-cropped", "cub-frn", "cub-retrieval")}) == 4


def test_a_cropped_variant_without_boxes_says_so(write, png):
    dataset = prepare("cub-feat", write({"001.Black_footed_Albatross/a.jpg": png(1)}))
    assert "no bounding boxes" in dataset.differences[0]


@pytest.mark.parametrize(
    "folders",
    [
        ["places365_standard/train/airfield", "places365_standard/train/apartment_building-outdoor"],
        ["data_256/a/airfield", "data_256/a/apartment_building/outdoor"],
    ],
)
def test_places_takes_the_first_200_training_images(folders, write, png):
    files = {f"{folders[0]}/{n:08d}.jpg": png(n, side=1) for n in range(1, 204)}
    files |= {f"{folders[1]}/00000001.jpg": png(0), "places365_standard/val/airfield/00000000.jpg": png(0)}
    split = prepare("places", write(files)).split("all", 1)
    assert split.classes == ["airfield", "apartment_building-outdoor"]
    assert split.stems == [f"{n:08d}" for n in (*range(1, 201), 1)]


def test_plantae_is_inaturalist_2018_and_not_2017(write, png):
    files = {
        f"train_val2018/{folder}/a1.jpg": png(folder)
        for folder in ("Plantae/5431", "Plantae/5221", "Aves/2750")
    }
    assert splits_of(prepare("plantae", write({"all.tar": tar_of(files)}) / "all.tar")) == {"5431": "train"}
    with pytest.raises(UserError, match="2017 release"):
        prepare("plantae", write({"Plantae/Epipactis helleborine/a1.jpg": png(1)}, "2017"))


@pytest.mark.parametrize("folder", ["Images/n02085620-Chihuahua", "images/Images/n02085620", "chihuahua"])
def test_dogs(folder, write, png):
    files = {
        f"{folder}/n02085620_10074.jpg": png(1),
        "Annotation/n02085620-Chihuahua/n02085620_10074": "<xml/>",
    }
    assert prepare("dogs", write(files)).counts("train") == {"n02085620-Chihuahua": 1}


def test_omniglot_is_inverted_and_each_turn_is_a_class(write, png, pixels, tmp_path):
    for half, character in {"background": "Greek/character01", "evaluation": "Angelic/character01"}.items():
        folder = write({f"images_{half}/{character}/01.png": png(half)}, half)
        shutil.make_archive(tmp_path / "zips" / f"images_{half}", "zip", folder)
    dataset = prepare("omniglot", tmp_path / "zips")
    split = dataset.split("all", 8)
    assert split.classes[:4] == [f"Angelic/character01/rot{angle:03d}" for angle in (0, 90, 180, 270)]
    np.testing.assert_array_equal(
        split.images[:4], [255 - np.rot90(pixels("evaluation"), n) for n in range(4)]
    )
    angelic, turned, *_, greek = dataset.identities("all").values()
    assert angelic == turned and not angelic & greek


def test_merged_dogs_follow_their_parent_and_remember_their_breeds(class_folders):
    breeds = ["n02089867", "n02091831"]
    parent = prepare("miniimagenet", class_folders(["n01532829", *breeds]))
    merged = find("miniimagenet-merged-dogs")
    assert merged.counts("train") == {"dog": 4, "n01532829": 2}
    assert sorted(merged.original_classes("train")[:4]) == sorted(breeds * 2)
    assert merged.identities("train")["dog"] == set().union(*(parent.identities("train")[b] for b in breeds))
    prepare("miniimagenet", class_folders(["n02101006"]))
    assert find("miniimagenet-merged-dogs").counts("train")["dog"] == 6


def test_another_datasets_images_are_refused(class_folders):
    with pytest.raises(UserError, match=r"no image of CUB-200-2011.*It has 'cat', 'dog'"):
        prepare("cub", class_folders())

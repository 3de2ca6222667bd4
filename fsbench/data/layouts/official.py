"""The annotation files of Stanford Cars and CUB-200-2011."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fsbench.data.cards import Card
from fsbench.data.images import Box
from fsbench.data.layouts.entry import Entry, stem_of
from fsbench.data.layouts.tree import Tree, image_names
from fsbench.errors import UserError

CARS_ANNOTATIONS = {
    "cars_train": "cars_train_annos.mat",
    "cars_test": "cars_test_annos_withlabels.mat",
    "car_ims": "cars_annos.mat",
}


def cars_folders(tree: Tree) -> list[Path]:
    return [folder for folder in tree.folders if folder.name in CARS_ANNOTATIONS]


def read_cars(tree: Tree, card: Card) -> Iterator[Entry]:
    folders = {folder.name: folder for folder in cars_folders(tree)}
    if "car_ims" in folders and tree.named("cars_annos.mat"):
        folders = {"car_ims": folders["car_ims"]}  # the same images as the other two together
    elif len(folders) > 1 and (card.training_part_only or not tree.named(CARS_ANNOTATIONS["cars_test"])):
        folders.pop("cars_test", None)
    for kind, folder in folders.items():
        annotations = tree.named(CARS_ANNOTATIONS[kind])
        meta = annotations if kind == "car_ims" else tree.named("cars_meta.mat")
        if annotations is None or meta is None:
            trap = " The cars_annos.mat of some mirrors describes other files, and would give wrong labels."
            raise UserError(
                f"{folder} has no labels: put the official devkit/ folder, unpacked, beside it. It must hold "
                f"{CARS_ANNOTATIONS[kind]} and cars_meta.mat.{trap * bool(tree.named('cars_annos.mat'))}"
            )
        names, present = matlab(meta, "class_names"), set(image_names(folder))
        for row in matlab(annotations, "annotations"):
            name = str(row["relative_im_path" if kind == "car_ims" else "fname"]).rpartition("/")[2]
            held_out = row["test"] if kind == "car_ims" else kind == "cars_test"
            if name in present and not (held_out and card.training_part_only):
                part = "test" if held_out else "train"
                yield Entry(str(names[int(row["class"]) - 1]), stem_of(name), f"{folder}/{name}", None, part)


def matlab(path: Path, variable: str) -> Any:
    from scipy.io import loadmat

    try:
        return loadmat(path, squeeze_me=True)[variable]
    except Exception as error:  # a damaged file can make the parser raise almost anything
        raise UserError(f"Cannot read {variable} from {path}: {error!r}. Fetch the file again.") from None


def cub_boxes(tree: Tree) -> dict[str, Box]:
    """By file stem; empty if the source has none."""
    if (path := tree.named("bounding_boxes.txt")) is None or path.with_name(
        "images.txt"
    ) not in tree.documents:
        return {}
    try:
        stems = {number: stem_of(name) for number, name in words(path.with_name("images.txt"))}
        boxes = ((stems[number], map(float, box)) for number, *box in words(path))
        return {stem: (x, y, x + width, y + height) for stem, (x, y, width, height) in boxes}
    except (ValueError, KeyError):
        raise UserError(
            f"{path} and images.txt beside it are not CUB's, or are damaged. Fetch them again."
        ) from None


def words(path: Path) -> list[list[Any]]:
    return [line.split() for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]

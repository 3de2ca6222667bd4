"""The pickles of miniImageNet, CIFAR and tieredImageNet, read without running their code."""

import codecs
import pickle
import zipfile
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fsbench.data.images import encode
from fsbench.data.layouts.entry import UNNAMED_CLASSES, Entry, stem_of
from fsbench.data.layouts.tree import Tree
from fsbench.data.names import split_in
from fsbench.errors import UserError


def plain_dtype(*description: Any) -> np.dtype:
    if (dtype := np.dtype(*description)).kind not in "biufSU":
        raise pickle.UnpicklingError(f"it holds an array of {dtype}")
    return dtype


CONTAINERS = (list, tuple, dict, set, frozenset, OrderedDict, defaultdict)
ADMITTED: dict[tuple[str, str], Any] = {
    **{(kind.__module__, kind.__name__): kind for kind in CONTAINERS},
    ("builtins", "bytes"): lambda: b"",
    ("_codecs", "encode"): lambda text, encoding: codecs.latin_1_encode(text)[0],  # bytes, under protocol 2
    ("numpy", "dtype"): plain_dtype,
    ("numpy", "ndarray"): None,  # only ever an argument of _reconstruct
    ("numpy.multiarray", "_reconstruct"): lambda *_: np.empty(0, np.uint8),
    ("numpy.multiarray", "scalar"): lambda dtype, raw: np.frombuffer(
        raw.encode("latin1") if isinstance(raw, str) else raw, dtype
    )[0],
    ("numpy.numeric", "_frombuffer"): lambda raw, dtype, shape, order: np.frombuffer(raw, dtype).reshape(
        shape, order=order
    ),
}


class ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        home = module.replace("__builtin__", "builtins").replace("._core", "").replace(".core", "")
        if (home, name) not in ADMITTED:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}")
        return ADMITTED[home, name]


def load(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            content = ArraysOnly(file, encoding="latin1").load()  # Python 2 wrote most of them
    except Exception as error:  # a damaged pickle can raise almost anything
        raise UserError(
            f"{path} is damaged, or holds more than arrays and plain containers: {error}. "
            "Nothing in it was run. Use another copy of the dataset."
        ) from None
    return {text(name): value for name, value in content.items()} if isinstance(content, dict) else content


def text(value: object) -> str:
    return value.decode("latin1") if isinstance(value, bytes) else str(value)


def files_in(tree: Tree) -> list[Path]:
    """The files that hold images."""
    cifar = [
        path for path in tree.documents if path.name in ("train", "test") and path.with_name("meta").exists()
    ]
    # MetaOptNet's train_phase_val and train_phase_test are further images of the training classes.
    others = ("_labels", "train_phase_val", "train_phase_test")
    return cifar + [path for path in tree.ending(".pkl", ".pickle", ".npz") if not path.stem.endswith(others)]


def read(paths: list[Path], named_by_card: bool) -> Iterator[Entry]:
    for path in paths:
        try:
            yield from read_file(path, named_by_card)
        except (KeyError, IndexError, TypeError, ValueError, AttributeError, zipfile.BadZipFile) as error:
            raise UserError(
                f"{path} is in no layout that fsbench knows ({error!r}). Save its images in class folders."
            ) from None


def read_file(path: Path, named_by_card: bool) -> Iterator[Entry]:
    part = split_in(path.stem)
    if "_images" in path.stem:  # tieredImageNet keeps its labels in a second file
        content = load(path.with_name(f"{path.stem.partition('_images')[0]}_labels.pkl"))
        images = array_rows(path) if path.suffix == ".npz" else load(path)
    else:
        content = load(path)
        images = content["image_data"] if "image_data" in content else content["data"]
    labels, remark = labels_in(content, path), None
    if labels is None:
        prefix = f"{part}-" if part else ""  # every file may count from 0
        labels = [f"{prefix}{int(number):04d}" for number in content["labels"]]
        remark = UNNAMED_CLASSES if named_by_card else None
    seen: Counter[str] = Counter()
    for row, (image, label) in enumerate(zip(images, labels, strict=True)):
        seen[label] += 1
        stem = stem_of(text(content["filenames"][row])) if "filenames" in content else f"{seen[label]:06d}"
        yield Entry(label, stem, f"{path}, row {row}", image_file(image), part, remark=remark)


def labels_in(content: dict[str, Any], path: Path) -> list[str] | None:
    """Each row's class name, or None where the file has only numbers."""
    if "class_dict" in content:
        names = {row: name for name, rows in content["class_dict"].items() for row in rows}
        numbers: Iterable[int] = range(len(names))
    elif "catname2label" in content:
        names, numbers = (
            {number: name for name, number in content["catname2label"].items()},
            content["labels"],
        )
    elif "fine_labels" in content:
        names, numbers = load(path.with_name("meta"))["fine_label_names"], content["fine_labels"]
    elif "label_specific" in content:
        names, numbers = content["label_specific_str"], content["label_specific"]
    else:
        return None
    return [text(names[number]) for number in numbers]


def image_file(image: bytes | np.ndarray) -> bytes:
    if isinstance(image, bytes):
        return image
    if image.dtype == np.uint8 and image.ndim == 3 and image.shape[2] == 3:
        return encode(image)
    if (
        image.dtype == np.uint8
        and image.ndim <= 2
        and (raw := image.tobytes()).startswith(b"\x89PNG\r\n\x1a\n")
    ):
        return raw
    if image.dtype == np.uint8 and image.shape == (3072,):  # CIFAR's three colour planes
        return encode(image.reshape(3, 32, 32).transpose(1, 2, 0))
    raise ValueError(f"an image is {image.dtype} {image.shape}, not uint8 (height, width, 3)")


def array_rows(path: Path) -> Iterator[np.ndarray]:
    """The images of an .npz file one by one: tieredImageNet's would take 9.5 GB together."""
    with zipfile.ZipFile(path) as archive, archive.open("images.npy") as file:
        np.lib.format.read_magic(file)
        shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(file)
        if fortran_order or dtype != np.uint8:
            raise ValueError("its images are not a C-ordered uint8 array")
        for _ in range(shape[0]):
            yield np.frombuffer(file.read(int(np.prod(shape[1:]))), dtype).reshape(shape[1:])

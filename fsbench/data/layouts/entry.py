"""What every layout reader yields."""

from typing import NamedTuple

from fsbench.data.images import Box

UNNAMED_CLASSES = "its source does not name the classes, so its split and colour order are taken on trust"


class Entry(NamedTuple):
    label: str  # as the source spells it
    stem: str
    origin: str  # the file, or a row of one
    content: bytes | None = None  # None: read the file `origin`, if the image turns out to be wanted
    part: str | None = None  # the split that the source puts it in
    box: Box | None = None
    remark: str | None = None  # a difference from the published benchmark that only the reader can see


def stem_of(path: str) -> str:
    name = path.rpartition("/")[2]
    return name.rpartition(".")[0] or name

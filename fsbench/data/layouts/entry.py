"""What every layout reader yields."""

from typing import NamedTuple

from fsbench.data.images import Box


class Entry(NamedTuple):
    label: str
    stem: str
    origin: str  # the file, or a row of one
    content: bytes | None = None  # None: read the file `origin`, if the image turns out to be wanted
    part: str | None = None  # the split that the source puts it in
    box: Box | None = None

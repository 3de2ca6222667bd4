"""Unpacking zip and tar files, within limits."""

import errno
import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from gzip import BadGzipFile
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

from fsbench.data.images import MAX_MEGABYTES, SUFFIXES
from fsbench.data.layouts.tree import is_litter
from fsbench.data.progress import progress
from fsbench.errors import UserError

MAX_GIGABYTES = 500
MAX_MEMBERS = 5_000_000
DAMAGE = (tarfile.TarError, zipfile.BadZipFile, BadGzipFile, zlib.error, lzma.LZMAError, EOFError, KeyError)
CLASHES = (FileExistsError, IsADirectoryError, NotADirectoryError)  # one name for a file and a folder


@dataclass
class Unpacker:
    """The limits hold for all archives of a source together, nested ones included."""

    wanted: Callable[[PurePosixPath], bool]
    size: int = 0
    members: int = 0

    def unpack(self, archive: Path, target: Path) -> None:
        target.mkdir(parents=True, exist_ok=True)
        try:
            with archive.open("rb") as file:
                is_zip = file.read(2) == b"PK"
            (self.unzip if is_zip else self.untar)(archive, target)
        except tarfile.FilterError as error:
            raise UserError(f"{archive} is refused: {error}. Pack it again with plain files only.") from None
        except (*DAMAGE, OSError) as error:
            if isinstance(error, OSError) and error.errno and not isinstance(error, CLASHES):
                raise  # the disk's fault; bzip2 reports damage without a number
            raise UserError(
                f"{archive} is damaged, cut short or not an archive. Fetch or pack it again."
            ) from None
        except RuntimeError as error:  # a password, or a compression that zipfile lacks
            raise UserError(
                f"Cannot unpack {archive}: {error}. Unpack it yourself and give the folder."
            ) from None

    def unzip(self, archive: Path, target: Path) -> None:
        with zipfile.ZipFile(archive) as file:
            named = [(member, zip_name(member)) for member in file.infolist()]
            chosen = [pair for pair in named if self.admit(archive, pair[1], pair[0].file_size)]
            if sum(member.file_size for member, _ in chosen) > shutil.disk_usage(target).free:
                raise OSError(errno.ENOSPC, f"there is no room to unpack {archive.name}")
            with progress(f"Unpacking {archive.name}", len(chosen)) as advance:
                for member, name in chosen:
                    if not name.endswith("/"):
                        (target / name).parent.mkdir(parents=True, exist_ok=True)
                        with file.open(member) as packed, (target / name).open("wb") as unpacked:
                            shutil.copyfileobj(packed, unpacked)
                    advance(1)

    def untar(self, archive: Path, target: Path) -> None:
        with tarfile.open(archive) as file, progress(f"Unpacking {archive.name}") as advance:
            while member := file.next():
                if self.admit(archive, member.name, member.size):
                    file.extract(member, target, set_attrs=False, filter="data")
                file.members.clear()  # type: ignore[attr-defined]  # or every header would stay in memory
                advance(1)
            # tarfile takes a missing or broken header for the end. Reading on also verifies the checksum.
            stream: Any = file.fileobj
            rest = iter(lambda: stream.read(2**20), b"")
            if stream.tell() < file.offset + tarfile.BLOCKSIZE or any(block.strip(b"\0") for block in rest):
                raise EOFError

    def admit(self, archive: Path, name: str, size: int) -> bool:
        path = PurePosixPath(name)
        if path.is_absolute() or ".." in path.parts or PureWindowsPath(name).drive:
            raise UserError(f"{archive} is refused: its member {name!r} would land outside its folder.")
        self.members += 1
        if self.members > MAX_MEMBERS:
            raise UserError(f"{archive} is over the limit of {MAX_MEMBERS:,} members. Unpack it yourself.")
        if any(map(is_litter, path.parts)) or not self.wanted(path):
            return False
        if name.lower().endswith(SUFFIXES) and size > MAX_MEGABYTES * 10**6:
            raise UserError(
                f"{archive} is refused: its image {name!r} is over the limit of {MAX_MEGABYTES} MB."
            )
        self.size += size
        if self.size > MAX_GIGABYTES * 10**9:
            raise UserError(
                f"{archive} unpacks to more than the limit of {MAX_GIGABYTES} GB. Unpack it yourself."
            )
        return True


def zip_name(member: zipfile.ZipInfo) -> str:
    """macOS and Info-ZIP write UTF-8 names without saying so, and PowerShell writes backslashes."""
    name = member.filename.replace("\\", "/")
    if not member.flag_bits & 0x800:
        with suppress(UnicodeError):
            return name.encode("cp437").decode()
    return name

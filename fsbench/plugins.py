"""Users' own components: one Python file, kept under the hash of its source.

A spec names a plug-in by that hash, so a later edit changes no queued job, and opening somebody else's run
executes only code that this user has once handed to fsbench.
"""

import shutil
import sys
import traceback
from contextlib import suppress
from functools import cache
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType

from fsbench.errors import UserError
from fsbench.files import digest, replacing
from fsbench.paths import data_root
from fsbench.settings.base import BackboneSettings, Component, HeadSettings, TermSettings

_PREFIX = "fsbench_plugin_"


def kept(sha: str) -> Path:
    return data_root() / "plugins" / f"{sha}.py"


def register(*paths: str | Path) -> dict[str, str]:
    """Keep a copy of each file, and return {name: hash} as a spec holds it."""
    hashes: dict[str, str] = {}
    for path in (Path(path).expanduser().absolute() for path in paths):
        source = _read(path)
        if hashes.setdefault(path.stem, sha := digest(source)) != sha:
            raise UserError(f"Two plug-ins are called {path.name}. Rename one.")
        with replacing(kept(sha)) as scratch:
            scratch.write_bytes(path.read_bytes())
        with replacing(kept(sha).with_suffix(".origin")) as scratch:
            scratch.write_bytes(bytes(path))
    return hashes


def load(name: str, sha: str) -> ModuleType:
    if not (sha.isalnum() and _holds(kept(sha), sha)):
        raise UserError(
            f"This run needs the plug-in {name}.py. Read the copy in the run's folder, then pass it with "
            "--plugin."
        )
    return _execute(sha)


def copy_into(folder: Path, hashes: dict[str, str]) -> None:
    """Leave a copy of each beside a record, for people to read."""
    for name, sha in hashes.items():
        shutil.copyfile(kept(sha), folder / f"{name}.py")


def source_of(component: Component) -> str | None:
    """The hash of the plug-in that defines a component, if one does."""
    module = type(component).__module__
    return module.removeprefix(_PREFIX) if module.startswith(_PREFIX) else None


def _read(path: Path) -> str:
    try:
        return decode_source(path.read_bytes())
    except OSError as error:
        raise UserError(f"Cannot read the plug-in {path}: {error.strerror}") from None
    except (SyntaxError, UnicodeDecodeError):
        raise UserError(
            f"The plug-in {path} is not UTF-8 text. Save it again with the encoding UTF-8."
        ) from None


def _holds(path: Path, sha: str) -> bool:
    with suppress(UserError):
        return digest(_read(path)) == sha
    return False


def _shown(sha: str) -> Path:
    """The file that tracebacks name: the user's own, for as long as its lines are those that run."""
    with suppress(OSError):
        origin = Path(kept(sha).with_suffix(".origin").read_text("utf-8", "surrogateescape"))
        if _holds(origin, sha):
            return origin
    return kept(sha)


@cache
def _execute(sha: str) -> ModuleType:
    path = _shown(sha)
    module = sys.modules[_PREFIX + sha] = ModuleType(_PREFIX + sha)
    module.__file__ = str(path)
    try:
        exec(compile(_read(kept(sha)), path, "exec"), vars(module))
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        report = "".join(traceback.format_list(frames) + traceback.format_exception_only(error))
        if isinstance(error, ImportError):
            report += "A plug-in is one file: it can import only installed packages."
        raise UserError(f"The plug-in {path} does not load:\n{report.rstrip()}") from error
    _check(module, path)
    return module


def _check(module: ModuleType, path: Path) -> None:
    declared = [
        value
        for value in vars(module).values()
        if isinstance(value, type)
        and issubclass(value, HeadSettings | TermSettings | BackboneSettings)
        and value.__module__ == module.__name__
        and "key" in vars(value)
    ]
    if not declared:
        raise UserError(
            f"The plug-in {path} declares nothing. It needs a subclass of HeadSettings, TermSettings or "
            'BackboneSettings with `key = "a-name"`; see docs/extending.md.'
        )
    for settings in declared:
        if not hasattr(settings, "implementation"):
            raise UserError(f"In {path}, {settings.__name__} needs `implementation = ` the class to build.")

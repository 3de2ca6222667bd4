"""Users' own components: one Python file, kept under the hash of its source.

A spec names a plug-in by that hash, so a later edit changes no queued job, and opening somebody else's run
executes only code that this user has once handed to fsbench.
"""

import importlib.util
import sys
from functools import cache
from pathlib import Path
from types import ModuleType

from fsbench.errors import UserError
from fsbench.files import digest, replacing
from fsbench.paths import data_root


def kept(sha: str) -> Path:
    return data_root() / "plugins" / f"{sha}.py"


def register(*paths: str | Path) -> dict[str, str]:
    """Keep a copy of each file, and return {name: hash} as a spec holds it."""
    hashes = {}
    for path in map(Path, paths):
        try:
            source = importlib.util.decode_source(path.expanduser().read_bytes())
        except (OSError, SyntaxError, UnicodeDecodeError) as error:
            raise UserError(f"Cannot read the plug-in {path}: {error}") from None
        hashes[path.stem] = sha = digest(source)
        with replacing(kept(sha)) as scratch:
            scratch.write_bytes(path.expanduser().read_bytes())
    return hashes


@cache
def load(name: str, sha: str) -> ModuleType:
    if not (sha.isalnum() and kept(sha).is_file()):
        raise UserError(
            f"This run needs the plug-in {name}.py. Read the copy in the run's folder, then pass it with "
            "--plugin."
        )
    spec = importlib.util.spec_from_file_location(f"fsbench_plugin_{sha}", kept(sha))
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module

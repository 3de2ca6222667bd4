"""A frozen copy of fsbench, so that editing the code changes no queued or requeued job."""

import hashlib
import json
import tempfile
from pathlib import Path

from filelock import FileLock

from fsbench import environment
from fsbench.files import digest
from fsbench.launch.notes import jobs_root
from fsbench.paths import PACKAGE, bundled


def freeze() -> Path:
    """A folder for PYTHONPATH. Submissions of the same code share one."""
    sources = {Path(): PACKAGE} | {Path("bundled", name): bundled(name) for name in ("methods", "datasets")}
    files = {
        str(target / path.relative_to(source)): path.read_bytes()
        for target, source in sources.items()
        for path in source.rglob("*")
        if path.is_file() and path.parent.name != "__pycache__"
    }
    files[environment.STAMP] = json.dumps(environment.revision()).encode()
    home = jobs_root() / "code"
    folder = home / digest({name: hashlib.sha256(content).hexdigest() for name, content in files.items()})
    with FileLock(home / "lock"), tempfile.TemporaryDirectory(dir=home) as scratch:
        if not folder.exists():
            for name, content in files.items():
                path = Path(scratch, "copy", PACKAGE.name, name)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
            Path(scratch, "copy").rename(folder)
    return folder

"""Reading users' TOML, and writing files that are whole or absent."""

import hashlib
import json
import os
import re
import tomllib
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fsbench.errors import UserError


def typed_path(text: str | Path) -> Path:
    return Path(os.path.expanduser(text))  # noqa: PTH111 (pathlib's raises where ~name is no user)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text := path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it again with the encoding UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        pasted = ". Look for non-breaking spaces and curly quotes." * bool(re.search("[\xa0“”‘’]", text))
        raise UserError(f"{path} is not valid TOML: {error}{pasted}") from None
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path to write; it becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".partial-{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())  # a node that loses power must not leave an empty file under the name
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def digest(value: object) -> str:
    """Twelve hex digits that name a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def slug(text: str) -> str:
    """`text` reduced to what is safe in a file name, a job name and a shell."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:40] or "unnamed"

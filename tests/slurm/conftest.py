import os
import subprocess
from pathlib import Path

import pytest

from ..launch.conftest import gate, no_profile  # noqa: F401 (fixtures)


@pytest.fixture(autouse=True)
def own_cluster():
    """These tests cancel and preempt jobs, so they refuse any cluster but the one that `run` starts."""
    if not Path(os.environ.get("SLURM_CONF", "/none")).with_name("local-slurm").exists():
        pytest.fail("Run these tests with `make test-slurm`.")
    yield
    subprocess.run(["scancel", "--me"], check=True)

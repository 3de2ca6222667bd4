import platform
import subprocess
import sys

import pytest

COUNT_FAULTS = """
import resource, sys
from fsbench.allocator import keep_freed_memory
if sys.argv[1] == "keep":
    keep_freed_memory()
b"x" * 2**26
before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
b"y" * 2**26
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the settings are glibc's")
def test_a_freed_block_is_reused_without_page_faults():
    kept, stock = (
        int(subprocess.check_output([sys.executable, "-c", COUNT_FAULTS, how])) for how in ("keep", "no")
    )
    assert kept < stock / 10

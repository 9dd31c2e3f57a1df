import platform
import subprocess
import sys

import pytest

PAGE_FAULTS_OF_A_SECOND_STEP = """
import resource
from rnnlab.system.memory import keep_freed_memory

keep_freed_memory()
for _ in range(2):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    arrays = [b"x" * 2**21 for _ in range(32)]
    del arrays
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is told")
def test_a_second_step_reuses_the_pages_of_the_first():
    faults = subprocess.check_output([sys.executable, "-c", PAGE_FAULTS_OF_A_SECOND_STEP])
    assert int(faults) < 1000  # Without the setting, all 16,384 pages are fetched again.

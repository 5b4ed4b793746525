"""Temporaries cost the worker the page faults that a user's calls cannot avoid, and no others."""

import subprocess
import sys

import pytest

SCRIPT = """
import ctypes, resource, sys
from tuner.measure import worker

libc, size = ctypes.CDLL(None), int(sys.argv[1]) * 2**20
libc.malloc.restype = ctypes.c_void_p
fences = worker._keep_freed_memory()
for call in range(2):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    temporary = libc.malloc(size)
    ctypes.memset(temporary, 1, size)
    libc.free(ctypes.c_void_p(temporary))
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.parametrize(("mib", "is_mapped_anew"), [(20, False), (33, True)])
def test_only_a_large_temporary_faults_in_a_second_call(mib, is_mapped_anew):
    faults = int(subprocess.check_output([sys.executable, "-c", SCRIPT, str(mib)]))
    assert (faults > 10) == is_mapped_anew

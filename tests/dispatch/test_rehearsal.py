"""The race between a function and its compiled form."""

import ctypes
import subprocess

from tuner.dispatch.rehearsal import Rehearsal

LIKE_A_BLAS = """
#include <atomic>
#include <chrono>
#include <thread>
static std::atomic<int> spinners;
extern "C" int spinning() { return spinners; }
extern "C" void work() {
    ++spinners;
    std::thread([] {
        const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(30);
        while (std::chrono::steady_clock::now() < end) {}
        --spinners;
    }).detach();
}
"""


def test_a_turn_starts_once_the_threads_of_the_other_have_stopped_spinning(tmp_path):
    command = ["c++", "-shared", "-fPIC", "-pthread", "-xc++", "-", "-o", tmp_path / "blas.so"]
    subprocess.run(command, input=LIKE_A_BLAS, text=True, check=True)
    library, seen = ctypes.CDLL(tmp_path / "blas.so"), []
    Rehearsal([]).race(library.work, lambda: seen.append(library.spinning()))
    assert seen.count(0) > len(seen) / 2

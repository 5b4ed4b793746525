"""Checking and mending the code that DaCe generates for a GPU, so that it can be timed."""

import re

#: `GPU_Events` keeps its timings in a protected member, and otherwise only writes them to a file.
EVENT_READER = """
struct Events : dace::perf::Report {
    static double take_ms(dace::perf::Report &report) {
        double micros = 0;
        for (const auto &event : report.*(&Events::_events))
            micros += event.tend - event.tstart;
        report.reset();
        return micros / 1e3;
    }
};
"""


#: A node's names end in the numbers of its graph, its state and itself.
_EVENTS_OF_NODES = re.compile(
    r"^.*\b__dace_(?:ev_[be]|ms_|micros_|ts_end_|ts_start_)\d+_\d+_\d+\b.*\n", re.MULTILINE
)
_EVENT_BEGINS = re.compile(
    r"(cudaEventRecord\(__dace_ev_b.*;\s*)(cudaEvent_t .*;\s*cudaEventCreate.*;\s*)"
)
_EVENT_ENDS = re.compile(
    r"((?:DACE_GPU_CHECK\(cudaStreamSynchronize\(.*\[0\]\)\);\s*)?(?:DACE_GPU_CHECK\(cudaFree\(.*;\s*)*)"
    r"(cudaEventRecord\(__dace_ev_e.*;\s*)"
)


def check_streams(host_code: str, device_code: str) -> None:
    """After a nested SDFG, DaCe may count on from that graph's streams and forget higher ones."""
    made = re.search(r"new dace::cuda::Context\((\d+),", device_code)
    used = max(map(int, re.findall(r"->streams\[(\d+)\]", host_code + device_code)), default=0)
    if made and used >= int(made[1]):
        raise ValueError(
            f"DaCe's code uses {used + 1} CUDA streams and creates {made[1]}. Set "
            "compiler.cuda.max_concurrent_streams to -1, which uses the default stream alone"
        )


def with_tight_events(code: str) -> str:
    """Between the two events of a state, DaCe also makes one, waits, and frees the temporaries.

    The state's copies inherit its instrumentation. Their events go too: the host would wait for
    each, and they name the copy's own stream, whereas only the first is sure to exist.
    """
    code = _EVENTS_OF_NODES.sub("", code)
    return _EVENT_ENDS.sub(r"\2\1", _EVENT_BEGINS.sub(r"\2\1", code))

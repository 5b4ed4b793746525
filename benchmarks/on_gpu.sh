#!/usr/bin/env bash
# Test and measure on a machine that has a GPU, nvcc, CuPy and the usual scientific packages, but
# no network and no DaCe. The steps come in order of what they tell. Each is sized for ten minutes
# at most, on 16 cores.
#
#   benchmarks/on_gpu.sh wheels FOLDER [PYTHON_VERSION]   where there is a network
#   benchmarks/on_gpu.sh run FOLDER [STEP ...]            on the GPU machine, by default all steps
set -euo pipefail
usage() { sed -n '6,7s/^# *//p' "$0" >&2; exit 2; }
(($# >= 2)) || usage
folder=$(realpath -m "$2")
root=$(realpath "$(dirname "$0")/..")
STEPS=(tests kernels tuning benchmark candidates)
NAME_THE_CARD='
import sys
from tuner import TunerError
from tuner.measure import device
try:
    print(device.devices()[0].name)
except TunerError as error:
    sys.exit(str(error))'

wheels() {
    local sources=(dace==2.0.0b2 astunparse fparser ordered-set ply)
    local binaries=(dill distro filelock islpy jsonschema jsonschema-specifications platformdirs
        pytimeparse2 referencing rpds-py scikit-build)
    python3 -m pip wheel -q --no-deps -w "$folder" "${sources[@]}"
    python3 -m pip download -q --no-deps -d "$folder" --only-binary=:all: --python-version "${1:-3.12}" \
        --platform "manylinux_2_28_$(uname -m)" --platform "manylinux2014_$(uname -m)" "${binaries[@]}"
}

step() {
    case $1 in
    tests)
        # Without a device all would be skipped. The other test files import Dask and Selenium.
        python3 -c "$NAME_THE_CARD" &&
            grep -rl --include='test_*.py' needs_device tests |
            xargs python3 -m pytest -q --maxprocesses 16 -m gpu
        ;;
    kernels)
        python3 -m pytest -q --maxprocesses 16 -m "not slow" tests/transforms/kernels &&
            python3 benchmarks/random_kernels.py 800
        ;;
    tuning) python3 benchmarks/versus_dace_gpu.py --folder "$work/benchmark" --tune-only ;;
    benchmark) python3 benchmarks/versus_dace_gpu.py --folder "$work/benchmark" ;;
    candidates) python3 benchmarks/gpu_candidates.py ;;
    *) echo "There is no step '$1'. The steps are: ${STEPS[*]}." >&2 && return 2 ;;
    esac
}

run() {
    local work=${TMPDIR:-/tmp}/dace-tuner-on-gpu-$UID status=0
    mkdir -p -m 700 "$work"
    [[ -O $work ]] || { echo "$work belongs to another user." >&2 && exit 1; }
    [[ -d $work/site ]] || python3 -m pip install -q --no-index --no-deps --target "$work/site" "$folder"/*.whl
    export PYTHONPATH=$root:$work/site PYTHONUNBUFFERED=1
    cd "$root"
    (($#)) || set -- "${STEPS[@]}"
    for name; do
        step "$name" 2>&1 | tee "$folder/$name.log" || status=1
    done
    return $status
}

case $1 in
wheels | run) "$1" "${@:3}" ;;
*) usage ;;
esac

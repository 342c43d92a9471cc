#!/usr/bin/env bash
# Builds gpuzarr with no network, measures it on a GPU, and runs the GPU tests. It writes the table
# of GPU figures in docs/performance.md, and prints it last.
#
#     tests/run_on_gpu.sh [FOLDER OF WHEELS]
#
# Needs CuPy, cuda-bindings, scikit-build-core, CMake, pytest, Hypothesis and compute-sanitizer.
# Whole jobs are measured and tested if Zarr and Dask are installed, or are among the wheels. Their
# file of 32 GiB goes in the folder that SCRATCH names: by default /dev/shm if that has room, or else
# the temporary folder. Bitcomp is measured too if nvidia-libnvcomp is installed.
# Every stage runs even if an earlier one fails, and all end within 8 minutes.
set -uo pipefail
wheels=${1:+$(realpath "$1")}
cd "$(dirname "$0")/.." || exit
python=${PYTHON:-python3}
work=$PWD/build/gpu
failed=() has_zarr=0

stage() {
    local name=$1 seconds=$2
    shift 2
    echo "== $name"
    timeout "$seconds" "$@" || failed+=("$name")
}

rm -rf "$work" && mkdir -p "$work" || exit
timeout 75 "$python" -m pip install --quiet --no-index --no-deps --no-build-isolation --no-compile \
    --target "$work/site" . ${wheels:+"$wheels"/*.whl} || exit
export PYTHONPATH=$work/site${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1
export GPUZARR_CACHE_DIR=$work/cache GPUZARR_TEST_REQUIRE_GPU=1
pytest=("$python" -m pytest -q -p no:cacheprovider)

bench=("$python" -m gpuzarr bench)
"$python" -c "import zarr, distributed" 2>/dev/null && has_zarr=1

stage self-test 60 "$python" -m gpuzarr doctor --require-gpu
stage kernels 50 "${bench[@]}" --parts gpu --output "$work/kernels.json"
if ((has_zarr)); then
    if [ -z "${SCRATCH:-}" ] && (($(df --output=avail -B1G /dev/shm | tail -n 1) > 42)); then
        SCRATCH=/dev/shm
    fi
    stage jobs 170 "${bench[@]}" --parts job --rounds 1 --output "$work/jobs.json" \
        ${SCRATCH:+--scratch "$SCRATCH"}
fi
seconds_left=$((470 - SECONDS))

# The sanitizers are slow and mostly wait for the processor, so they run beside the plain tests.
declare -A sanitizers
for tool in memcheck racecheck synccheck initcheck; do
    GPUZARR_TEST_NO_POOL=1 timeout "$seconds_left" compute-sanitizer --tool "$tool" --error-exitcode 1 \
        "${pytest[@]}" -m "gpu and small" tests/backends/test_cuda*.py >"$work/$tool.log" 2>&1 &
    sanitizers[$tool]=$!
done

suites=(tests/backends/test_cuda*.py tests/api/test_{regions,exact_size}.py)
if "$python" -c "import ml_dtypes" 2>/dev/null; then
    suites+=(tests/backends/test_cupy_semantics.py)
    suites+=(tests/compressed_array/test_{array,sums}.py tests/cluster/collectives/test_{allreduce,deadline}.py)
fi
if ((has_zarr)); then
    suites+=(tests/codecs tests/pipelines/runtime/test_gpu_{workers,passes}.py tests/cli/test_commands.py tests/cluster/launchers/test_gpus.py)
else
    echo "Zarr or Dask is missing, so whole jobs are left out"
fi
stage tests "$seconds_left" "${pytest[@]}" -m gpu "${suites[@]}"

for tool in "${!sanitizers[@]}"; do
    wait "${sanitizers[$tool]}" || failed+=("$tool")
    echo "== $tool (all of it is in build/gpu/$tool.log)"
    tail -n 8 "$work/$tool.log"
done

echo "== The table, which is now in docs/performance.md"
"$python" -m tests.benchmarks.gpu_table "$work"/{kernels,jobs}.json || failed+=(table)

if ((${#failed[@]})); then
    echo "FAILED: ${failed[*]}"
    exit 1
fi
echo "All stages passed"

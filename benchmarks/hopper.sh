#!/usr/bin/env bash
# Everything that needs an H100 or H200, in steps.    usage: hopper.sh FOLDER [STEP...]
# Each step's output goes to FOLDER/STEP.log, and run files to FOLDER/runs. A step that fails stops no other.
set -uo pipefail
mkdir -p "${1:?name a folder for the results}"
FLOPWATCH_HOME=$(realpath "$1")
export FLOPWATCH_HOME
shift
cd "$(dirname "$0")/.." || exit

flopwatch() { python3 -m flopwatch "$@"; }
figures() { python3 -m pytest -qs --benchmark-json "$FLOPWATCH_HOME/$step.json" "$@"; }

gallery=tests/measure/test_gallery_of_operations.py
step_sweep() { flopwatch run --shape squares; }
step_tests() { python3 -m pytest -q -m gpu tests/measure tests/kernels --ignore "$gallery"; }
step_operations() {
    python3 -m pytest -qs -m gpu "$gallery"
    local checked=$?
    flopwatch run --kernels examples/operations --budget 0.2 --shape 4096 --shape 4x64x8x2048x128,causal=true \
        --shape 16384x4096 --shape 16x1024x2048,dropout_percent=1 --shape 16x16x1024x128 && return $checked
}
step_serving() {
    python3 -m pytest -qs -n 6 -rP --tb=short -m gpu "$gallery" tests/measure/test_{gallery_of_serving,extreme_inputs,workload}.py
}
step_serving_sizes() {
    flopwatch run --kernels kernels/triton --budget 0.05 --only moe --only paged-mla \
        --only varlen-attention --only gated-activation --only 'quantize-*' \
        --shape 32x7168x256x256x8 --shape 4096x4096x384x128x8 \
        --shape 32x16x4096x512x64x64 --shape 16x32x8x16384x2048x128,causal=true --shape rows=8192,width=7168
}
# PYTHONPATH must hold Liger and AITER, as the script describes.
step_others() { python3 -m benchmarks.other_kernels cuda; }
step_calls() { timeout 300 python3 -m pytest -v --tb=short -m gpu tests/variants/test_calls.py; }
step_top() { python3 benchmarks/ladder/table.py "${SEED:-1231}"; }
step_rungs() (
    cd benchmarks/ladder || exit
    rungs() { flopwatch run --no-store --budget 0.1 --shape "$1" "${@:2}"; }
    rungs 4096 --only={naive,tiled,tensor-core,wgmma,specialised,persistent,multicast,overlapped,hopper-fp8} &&
        rungs 16x256x7168 --only={swapped,split-k,early-start} && rungs 768x8704x4096 --only={overlapped,stream-k}
)
step_truth() { python3 -m benchmarks.timer.truth times; }
step_itself() { figures benchmarks/timer -k kernel_against_itself; }
step_peers() { figures benchmarks/timer -k test_peers; }
step_planted() { figures benchmarks/timer -k planted; }
step_beside() { figures benchmarks/timer -k beside; }
step_paired() { figures benchmarks/timer -k 'fresh and paired'; }
step_sustained() { figures benchmarks/timer -k 'fresh and sustained'; }
step_counters() { flopwatch run --shape 4096 --counters all; }
step_bottlenecks() { flopwatch run --counters all --only hopper --only triton-fp8-blocks --shape 4x5120x6400 --shape 4096x5120x6400; }
step_crippled() { python3 benchmarks/crippled_kernels.py; }
step_model() { python3 benchmarks/model_accuracy.py; }
step_bisect() { python3 -m benchmarks.regressions.loop cuda; }
step_nights() { python3 -m benchmarks.regressions.small_step cuda; }
step_gate() { python3 -m benchmarks.gate_edits cuda; }
step_suites() { python3 -m benchmarks.suite_time cuda; }
step_tune() { figures benchmarks/test_tune.py -k cuda; }
step_tuned() { figures benchmarks/test_tuned_baseline.py; }

steps=("$@")
((${#steps[@]})) || steps=(counters bottlenecks crippled model rungs top tune itself peers planted beside truth tuned tests operations calls sustained paired sweep bisect nights gate suites)
status=0
for step in "${steps[@]}"; do
    started=$SECONDS
    "step_$step" >"$FLOPWATCH_HOME/$step.log" 2>&1 && outcome=ok || outcome=FAILED status=1
    echo "$step: $outcome after $((SECONDS - started)) s"
done
exit $status

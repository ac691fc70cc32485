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

step_sweep() { flopwatch run --shape squares; }
step_tests() { python3 -m pytest -q -m gpu tests/measure tests/kernels; }
step_top() { flopwatch run --only hopper --shape squares --shape llm --protocol sustained; }
step_fp8() { flopwatch run --only hopper-fp8 --shape 8192 --protocol sustained; }
step_llm() { flopwatch run --only 'hopper*' --shape llm; }
step_itself() { figures benchmarks/timer -k 'itself or profiler'; }
step_planted() { figures benchmarks/timer -k planted; }
step_beside() { figures benchmarks/timer -k beside; }
step_paired() { figures benchmarks/timer -k 'fresh and paired'; }
step_sustained() { figures benchmarks/timer -k 'fresh and sustained'; }
step_counters() { flopwatch run --shape 4096 --counters all; }
step_crippled() { python3 benchmarks/crippled_kernels.py; }
step_model() { python3 benchmarks/model_accuracy.py; }
step_bisect() { python3 -m benchmarks.regressions.loop cuda; }
step_tune() { figures benchmarks/test_tune.py -k cuda; }
step_tuned() { figures benchmarks/test_tuned_baseline.py; }

steps=("$@")
((${#steps[@]})) || steps=(counters crippled model top fp8 llm tune itself planted beside tuned tests sustained paired sweep bisect)
status=0
for step in "${steps[@]}"; do
    started=$SECONDS
    "step_$step" >"$FLOPWATCH_HOME/$step.log" 2>&1 && outcome=ok || outcome=FAILED status=1
    echo "$step: $outcome after $((SECONDS - started)) s"
done
exit $status

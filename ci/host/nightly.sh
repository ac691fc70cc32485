#!/usr/bin/env bash
# Sweeps the newest commit of a clone's branch with both protocols.    usage: nightly.sh CLONE [OPTION]...
# The options go to `flopwatch run`. It needs FLOPWATCH_SERVER and FLOPWATCH_TOKEN, and a clone of its own.
set -euo pipefail
cd "${1:?name the clone to measure}"
shift

git fetch --quiet --prune --tags --force
git reset --quiet --keep '@{upstream}'
git submodule --quiet update --init --recursive

run=(flopwatch run --devices all --server "${FLOPWATCH_SERVER:?set it to the URL of the server}" "$@")
status=0
"${run[@]}" --protocol sustained || status=$?
# Counters come after all timings, since a profiler that hangs can leave the GPU unusable.
"${run[@]}" --counters all --confirm --confirm-budget 1800 || status=$?
flopwatch upload || status=$?
exit "$status"

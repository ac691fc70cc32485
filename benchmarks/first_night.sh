#!/usr/bin/env bash
# A first night on this machine: a clean install, a server, ci/host/nightly.sh on a clone of this checkout, and the
# results as the API gives them.    usage: first_night.sh [OPTION OF flopwatch run]...
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'jobs -p | xargs -r kill; rm -rf "$work"' EXIT
cd "$work"

python3 "$root/scripts/install.py" "$work/venv" runner,server "$root"
echo "installed after $SECONDS s"
export PATH=$work/venv/bin:$PATH FLOPWATCH_CACHE=$work/cache FLOPWATCH_SERVER=http://127.0.0.1:${PORT:-8000}

db=sqlite:///$work/server.db
FLOPWATCH_TOKEN=$(flopwatch token create host --scope upload --db "$db")
flopwatch serve --db "$db" --access public --port "${PORT:-8000}" --no-dashboard &
export FLOPWATCH_TOKEN
git clone --quiet "$root" clone
"$root/ci/host/nightly.sh" clone "$@"
echo "the night ended after $SECONDS s"

python - <<'END'
import os
from flopwatch.client import Client

with Client(os.environ["FLOPWATCH_SERVER"]) as client:
    for row in client.latest():
        result = client.result(row.id)
        print(row.device, row.protocol, row.variant, row.status, row.tflops, row.flags)
        print("  ratios:", {baseline.name: baseline.ratio for baseline in result.baselines})
        print("  counters and metrics:", sum(reading.value is not None for reading in result.readings))
END

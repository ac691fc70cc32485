"""Makes the baseline's call once, for hipblaslt.py: `python -m` this, with a GPU's index and a problem."""

import json
import sys

from flopwatch.backends.rocm.runtime import RocmRuntime
from flopwatch.ops.base import Problem

if __name__ == "__main__":
    RocmRuntime(int(sys.argv[1])).call_baseline_once(Problem(**json.loads(sys.argv[2])))

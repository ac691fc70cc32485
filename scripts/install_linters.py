"""Puts actionlint and ShellCheck from conda-forge in a folder.    usage: install_linters.py FOLDER"""

import sys
from pathlib import Path

from flopwatch.backends.rocm.packages import install_conda

if __name__ == "__main__":
    install_conda(["actionlint>=1.7", "shellcheck"], Path(sys.argv[1]).resolve())

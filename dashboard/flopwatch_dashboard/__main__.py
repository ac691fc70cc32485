"""`python -m flopwatch_dashboard`: the dashboard alone, for the API that FLOPWATCH_SERVER names."""

import argparse
import os
import sys
import threading
from pathlib import Path

from streamlit.web import cli

SETTINGS = {
    "browser.gatherUsageStats": "false",
    "server.headless": "true",
    "server.fileWatcherType": "none",
    "client.toolbarMode": "viewer",
    "client.showErrorDetails": "type",
    "runner.magicEnabled": "false",
    "runner.postScriptGC": "false",
    "logger.hideWelcomeMessage": "true",
    "logger.level": "warning",
    "theme.light.primaryColor": "#0072B2",
    # style.css has these two as well.
    "theme.light.backgroundColor": "#ffffff",
    "theme.dark.backgroundColor": "#171614",
    "theme.dark.primaryColor": "#3D9BD4",
}


def _exit_at_end_of_input() -> None:
    while os.read(0, 1024):
        pass
    os._exit(0)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m flopwatch_dashboard", description=__doc__)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", default="8501")
    parser.add_argument("--attached", action="store_true", help="exit when standard input closes")
    arguments = parser.parse_args()
    if arguments.attached:
        threading.Thread(target=_exit_at_end_of_input, daemon=True).start()
    settings = SETTINGS | {"server.address": arguments.host, "server.port": arguments.port}
    script = Path(__file__).parent / "script" / "app.py"
    sys.argv = ["streamlit", "run", str(script), *(f"--{name}={value}" for name, value in settings.items())]
    cli.main()


if __name__ == "__main__":
    main()

"""`python -m flopwatch_api.openapi > docs/openapi.json` writes the API's description."""

import json
from typing import Any

from flopwatch.store import Store
from flopwatch.store.engine import make_engine
from flopwatch_api.app import create_app


def document() -> dict[str, Any]:
    return create_app(Store(make_engine("sqlite:///never-opened.db"))).openapi()


if __name__ == "__main__":
    print(json.dumps(document(), indent=1, sort_keys=True))

"""The store, the API and the dashboard at two sizes of history, on SQLite and PostgreSQL.

    python -m benchmarks.scale FOLDER load      fills the databases; times and weighs the import
    python -m benchmarks.scale FOLDER fill      instead of load: the same size, quickly, by copying rows
    python -m benchmarks.scale FOLDER nights    adds failures and findings, which the last two need
    python -m benchmarks.scale FOLDER export    the same for an export
    python -m benchmarks.scale FOLDER table     the same for the import of a CSV table
    python -m benchmarks.scale FOLDER api       each route's 95th percentile, both sizes in turns
    python -m benchmarks.scale FOLDER views     each view's time to be ready, in turns with an empty page

The results are made up. FOLDER needs 5 GB, and must be one that PostgreSQL's user can enter.
"""

import argparse
from contextlib import ExitStack
from pathlib import Path

from benchmarks.scale.fill import fill
from benchmarks.scale.memory import export, load, nights, table
from benchmarks.scale.routes import api
from benchmarks.scale.views import views
from flopwatch.store import open_store
from tests.support.databases import PostgresServer


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=lambda text: Path(text).resolve())
    parser.add_argument("step", choices=["load", "fill", "nights", "export", "table", "api", "views"])
    parser.add_argument("--results", type=int, nargs=2, default=[100_000, 1_000_000])
    parser.add_argument(
        "--databases", nargs="+", choices=["SQLite", "PostgreSQL"], default=["SQLite", "PostgreSQL"]
    )
    parser.add_argument("--rounds", type=int, help="default: 100 for api, 5 for views")
    parser.add_argument("--only", default="", help="for api and views: those whose name holds this")
    options = parser.parse_args()
    folder, counts = options.folder, options.results
    (folder / "postgres").mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        urls = {}
        if "SQLite" in options.databases:
            urls |= {("SQLite", count): f"sqlite:///{folder}/{count}.db" for count in counts}
        if "PostgreSQL" in options.databases:
            server = PostgresServer(folder / "postgres")
            server.start()
            stack.callback(server.stop)
            for count in counts:
                if options.step in ("load", "fill"):
                    server.execute(f"CREATE DATABASE results{count}")
                urls["PostgreSQL", count] = server.url(f"results{count}")
        for url in urls.values():
            with open_store(url, upgrade=True):
                pass
        if options.step == "load":
            load(folder, urls, counts)
        elif options.step == "fill":
            fill(urls)
        elif options.step == "nights":
            nights(folder, urls)
        elif options.step == "export":
            export(folder, urls)
        elif options.step == "table":
            table(folder, counts)
        elif options.step == "api":
            api(folder, urls, counts, options.rounds or 100, options.only)
        else:
            views(folder, urls, counts, options.rounds or 5, options.only)


if __name__ == "__main__":
    main()

"""The fleet under faults and load, on loopback. It needs PostgreSQL's programs, and no GPU.

python -m benchmarks.fleet drill | scaling | readers
"""

import argparse
import json
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from flopwatch.client import Client
from flopwatch.core.errors import FlopwatchError
from flopwatch.schemas.fleet import UNFINISHED
from flopwatch.store import open_store
from tests.support.access import make_token
from tests.support.databases import free_port, running_postgres
from tests.support.drill import drill
from tests.support.fleet import end, run_file, start_api, start_runner, submit, until
from tests.support.nights import Nights

JOBS, WAIT_S = 16, 10.0
READERS, UPLOADS = 32, 20


@contextmanager
def serving(folder: Path, db: str) -> Iterator[tuple[str, str]]:
    with open_store(db) as store:
        token, port = make_token(store), free_port()
    api = start_api(folder, db, port, "--access", "private", "--lease", 6, "--rate-limit", 0)
    try:
        yield f"http://127.0.0.1:{port}", token
    finally:
        end(api)


def _finish_s(folder: Path, db: str, runners: int) -> float:
    """From the first job's submission to the last one's end, with the runners already waiting."""
    with serving(folder, db) as (url, token), Client(url, token) as client, ExitStack() as stack:
        for number in range(runners):
            stack.callback(end, start_runner(folder, url, token, f"runner{number}", WAIT_S))
        until(lambda: len(list(client.runners())) == runners)
        for number in range(JOBS):
            submit(client, f"commit{number}")
        while any(client.jobs(state=UNFINISHED, limit=1)):
            time.sleep(1)
        jobs = list(client.jobs(state=["succeeded"]))
    assert len(jobs) == JOBS
    return (max(job.ended_at or job.submitted_at for job in jobs) - jobs[-1].submitted_at).total_seconds()


def scaling(folder: Path) -> dict[str, object]:
    seconds = {}
    with running_postgres() as postgres:
        for runners in (1, 8):
            with postgres.database() as db:
                seconds[runners] = _finish_s(folder, db, runners)
    return {"jobs": JOBS, "wait_s": WAIT_S, "seconds": seconds, "speedup": seconds[1] / seconds[8]}


def _read_during_uploads(folder: Path, db: str) -> dict[str, int]:
    nights = Nights(None, sizes=range(256, 2816, 256))
    bodies = [
        run_file(nights.records({f"v{number}": 500.0 for number in range(10)})) for _ in range(UPLOADS + 1)
    ]
    with serving(folder, db) as (url, token), ThreadPoolExecutor(READERS + 4) as pool:
        client = Client(url, token)
        client.upload(bodies.pop(0))
        series = next(client.series()).id

        def write(share: int) -> int:
            return sum(Client(url, token).upload(body).imported for body in bodies[share::4])

        def read(_: int) -> Counter[str]:
            own, counts = Client(url, token), Counter[str]()
            while not all(writer.done() for writer in writers):
                for items in (own.latest(limit=20), own.runs(limit=20), own.history(series), own.commits()):
                    try:
                        counts["reads" if list(items) else "errors"] += 1
                    except FlopwatchError:
                        counts["errors"] += 1
            return counts

        writers = [pool.submit(write, share) for share in range(4)]
        counts = sum(pool.map(read, range(READERS)), Counter[str]())
    return {
        "stored": sum(writer.result() for writer in writers),
        "reads": counts["reads"],
        "errors": counts["errors"],
    }


def readers(folder: Path) -> dict[str, object]:
    with running_postgres() as postgres, postgres.database() as db:
        urls = {"sqlite": f"sqlite:///{folder}/readers.db", "postgresql": db}
        return {kind: _read_during_uploads(folder, url) for kind, url in urls.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["drill", "scaling", "readers"])
    parser.add_argument("--seed", type=int, default=0, help="of the drill's order of faults")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.what == "drill":
            found = drill(Path(scratch), jobs=200, rounds=4, seed=arguments.seed)
        else:
            found = {"scaling": scaling, "readers": readers}[arguments.what](Path(scratch))
    print(json.dumps(found, indent=2))


if __name__ == "__main__":
    main()

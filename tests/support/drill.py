"""A fault drill: a real PostgreSQL, the real API, and runner processes behind a proxy that breaks uploads."""

import random
import re
import select
import signal
import socket
import socketserver
import threading
from collections import Counter
from contextlib import ExitStack, suppress

from sqlalchemy import text

from flopwatch.client import Client
from flopwatch.core.errors import retry
from flopwatch.store import open_store
from tests.support.access import make_token
from tests.support.databases import free_port, running_postgres
from tests.support.fleet import SIZES, end, start_api, start_runner, submit, until

FAULTS = ("kill", "freeze", "restart_api", "restart_database", "cut_upload", "lose_answer")
_REPORT = re.compile(rb"POST /api/v1/leases/\w+/report")


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        proxy, fault = self.server, None
        with suppress(OSError), socket.create_connection(("127.0.0.1", proxy.target)) as api:
            while ready := select.select([self.request, api], [], [], 60)[0]:
                source = ready[0]
                if not (data := source.recv(1 << 16)):
                    return
                if source is api:
                    if fault == "lose_answer" and data.startswith(b"HTTP/1.1 200"):
                        proxy.done.append(fault)
                        return
                    self.request.sendall(data)
                    continue
                if _REPORT.match(data):
                    fault = proxy.draw()
                if fault == "cut_upload" and (start := data.find(b"\x1f\x8b")) >= 0:
                    api.sendall(data[: (start + len(data)) // 2])
                    proxy.done.append(fault)
                    return
                api.sendall(data)


class Proxy(socketserver.ThreadingTCPServer):
    """Does the faults in `planned` to the next reports, and lists them in `done`."""

    daemon_threads = True

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.target, self.planned, self.done = target, [], []
        self.url = f"http://127.0.0.1:{self.server_address[1]}"

    def draw(self):
        with suppress(IndexError):
            return self.planned.pop()
        return None


class Drill:
    def __init__(self, folder, stack, seed, runners):
        self.folder, self.random, self.done = folder, random.Random(seed), Counter()
        self.postgres = stack.enter_context(running_postgres())
        self.db = stack.enter_context(self.postgres.database())
        self.store = stack.enter_context(open_store(self.db))
        self.token, self.port = make_token(self.store, "upload"), free_port()
        self.server_log = ""
        self._start_api()
        stack.callback(self._end_api)
        self.client = stack.enter_context(Client(f"http://127.0.0.1:{self.port}", make_token(self.store)))
        self.proxy = stack.enter_context(Proxy(self.port))
        threading.Thread(target=self.proxy.serve_forever, daemon=True).start()
        stack.callback(self.proxy.shutdown)
        self.runners = {}
        stack.callback(lambda: [end(process) for process in self.runners.values()])
        for number in range(runners):
            self._start_runner(f"runner{number}")
        until(lambda: len(self.ask("SELECT name FROM runners")) == runners)

    def ask(self, query, **values):
        with self.store.read() as connection:
            return connection.execute(text(query), values).all()

    def _start_api(self):
        options = ["--access", "private", "--lease", 2, "--attempts", 20, "--rate-limit", 0]
        self.api = start_api(self.folder, self.db, self.port, *options)

    def _end_api(self):
        self.server_log += end(self.api)[1]

    def _start_runner(self, name):
        self.runners[name] = start_runner(self.folder, self.proxy.url, self.token, name, 0.4)

    def _unfinished(self):
        return self.ask("SELECT id FROM jobs WHERE state IN ('queued', 'running')")

    def _catch(self):
        """Stops a runner in the middle of a job. Returns its name and its lease, or None if all is done."""
        held = "SELECT runner, key FROM leases WHERE ending IS NULL ORDER BY started_at DESC LIMIT 1"
        until(lambda: self.ask(held) or not self._unfinished())
        for name, key in self.ask(held):
            self.runners[name].send_signal(signal.SIGSTOP)
            return name, key
        return None

    def _lapses(self, key):
        query = "SELECT ending FROM leases WHERE key = :key AND ending IS NOT NULL"
        return until(lambda: self.ask(query, key=key))[0].ending == "lost"

    def kill(self):
        if caught := self._catch():
            end(self.runners[caught[0]])
            self.done["kill"] += self._lapses(caught[1])
            self._start_runner(caught[0])

    def freeze(self):
        if caught := self._catch():
            self.done["freeze"] += self._lapses(caught[1])
            self.runners[caught[0]].send_signal(signal.SIGCONT)

    def _while_working(self):
        until(lambda: self.ask("SELECT 1 FROM leases WHERE ending IS NULL") or not self._unfinished())

    def restart_api(self):
        self._while_working()
        self._end_api()
        self._start_api()
        self.done["restart_api"] += 1

    def restart_database(self):
        self._while_working()
        self.postgres.stop()
        threading.Event().wait(self.random.uniform(0.5, 3))
        self.postgres.start()
        self.done["restart_database"] += 1

    def run(self, jobs, rounds):
        """The jobs come in waves, one for each fault, so that every fault meets work in progress."""
        plan = list(FAULTS) * rounds
        self.random.shuffle(plan)
        for wave, fault in enumerate(plan):
            in_proxy = fault in ("cut_upload", "lose_answer")
            if in_proxy:
                self.proxy.planned += [fault] * 2
            for number in range(wave, jobs, len(plan)):
                retry(lambda number=number: submit(self.client, f"commit{number}", confirm=False))
            if not in_proxy:
                getattr(self, fault)()
            until(lambda: len(self._unfinished()) <= 2)
        until(lambda: not self._unfinished())
        # A runner that woke late has had its say once its next request has been answered.
        woken = self.ask("SELECT max(ended_at) FROM jobs")[0][0]
        until(lambda: not self.ask("SELECT 1 FROM runners WHERE seen_at <= :woken", woken=woken))

    def tally(self):
        stored = Counter(
            self.ask("SELECT s.variant, s.shape_text FROM results r JOIN series s ON s.id = r.series")
        )
        jobs = list(self.client.jobs())
        logs = "".join(path.read_text() for path in self.folder.glob("runner*.log")) + self.server_log
        return {
            "jobs": dict(Counter(job.state for job in jobs)),
            "stored": stored.total(),
            "missing": len(jobs) * len(SIZES) - len(stored),
            "doubled": sum(count > 1 for count in stored.values()),
            "stray_runs": len(
                {row.id for row in self.ask("SELECT id FROM runs")} ^ {r for j in jobs for r in j.runs}
            ),
            "attempts": sum(job.attempts for job in jobs),
            "faults": dict(self.done + Counter(self.proxy.done)),
            "late_reports_refused": logs.count("no longer holds the job"),
            "runners_alive": sum(process.poll() is None for process in self.runners.values()),
            "tracebacks": logs.count("Traceback"),
            "token_in_logs": self.token in logs,
        }


def drill(folder, *, jobs, rounds, seed, runners=4):
    with ExitStack() as stack:
        made = Drill(folder, stack, seed, runners)
        made.run(jobs, rounds)
        return made.tally()

"""A made-up project that is swept commit by commit, for tests of findings."""

import random

from flopwatch.core.records import Build, KernelResources, new_id
from flopwatch.service.local import LocalService
from flopwatch.store.findings import load
from flopwatch.store.unanalysed import mark_stale
from tests.support.records import commit, make_result, make_run


class Nights:
    """Commits are named 0, 1, 2 and so on. Speeds get a little seeded noise."""

    def __init__(self, store, noise=0.002, sizes=(4096,), **run_fields):
        self.store, self.noise, self.sizes, self.run_fields = store, noise, sizes, run_fields
        self.commits, self.day, self.random = [], 0, random.Random(1)
        self.results, self.spread = [], 0.002

    def skip(self, count=1):
        """Commits that are not swept."""
        for _ in range(count):
            number = len(self.commits)
            self.commits.append(commit(number, *([number - 1] if number else []), on=number))

    def records(self, speed=500.0, *, at=None, code=None, baseline=600.0, spills=0, card=None, **run_fields):
        """`speed` is a number, a status or a function of the size; or such a thing for each variant.

        `code` stands for the code hash; by default every commit has another.
        """
        if at is None:
            self.skip()
            at = len(self.commits) - 1
        self.day += 1
        variants = speed if isinstance(speed, dict) else {"tiled": speed}
        fields = {"declared": list(variants), **self.run_fields, **run_fields}
        if at != len(self.commits) - 1:
            fields.setdefault("branch", None)
        run = make_run(at, fields.pop("commits", self.commits[-12:]), on=self.day, **fields)
        run.device.card = card
        records = [run]
        for variant, its in variants.items():
            its_code = code.get(variant) if isinstance(code, dict) else code
            build = Build(
                id=new_id(),
                run=run.id,
                variant=variant,
                backend="rocm",
                status="ok",
                code_hash=f"{variant} {at if its_code is None else its_code}",
                kernels=[KernelResources(name="gemm", vgprs=128 + 128 * bool(spills), spills=spills)],
            )
            records.append(build)
            for size in self.sizes:
                value = its(size) if callable(its) else its
                fields = {"variant": variant, "size": size, "build": build.id, "spread": self.spread}
                if isinstance(value, str):
                    records.append(make_result(run, status=value, reason=f"it is {value}", **fields))
                else:
                    theirs = baseline and baseline * self.random.gauss(1, self.noise)
                    ours = value * self.random.gauss(1, self.noise)
                    records.append(make_result(run, ours, baseline=theirs, **fields))
                self.results.append(records[-1].id)
        return records

    def add(self, records):
        self.store.add(records)
        return LocalService(self.store).analyse()

    def analyse_again(self):
        service = LocalService(self.store)
        every_series = [each.id for each in service.series()]
        with self.store.write() as connection:
            mark_stale(connection, every_series)
        return service.analyse()

    def sweep(self, speed=500.0, *, times=1, **options):
        """Stores and analyses one night after another; returns the findings that they made."""
        return [finding for _ in range(times) for finding in self.add(self.records(speed, **options))]

    def findings(self):
        with self.store.read() as connection:
            return load(connection)

    def only(self):
        (finding,) = self.findings()
        return finding

"""Fills a database many times faster than an import, by copying one night's rows to each later commit."""

from sqlalchemy import Text, cast, func, insert, literal, select, update

from benchmarks.scale.history import DEVICES, SERIES, VARIANTS, records
from flopwatch.service.local import LocalService
from flopwatch.store import commit_speeds, open_store, unanalysed
from flopwatch.store.tables.results import builds, results, runs, series
from tests.support.records import day, line, make_run


def _copy(connection, table, source, run, **changed):
    changed |= {"id": literal(run.id) + cast(table.c.seq, Text), "run": literal(run.id)}
    columns = {each.name: changed.get(each.name, each) for each in table.c if each.name != "seq"}
    rows = select(*columns.values()).where(table.c.run == source)
    connection.execute(insert(table).from_select(list(columns), rows))


def _copy_night(connection, source, run, index):
    _copy(connection, builds, source, run)
    noise = 1 + ((results.c.seq * (index * 7919 + 13)) % 101 - 50) * 4e-5
    times = {name: results.c[name] * noise for name in ("time_s", "time_low_s", "time_high_s")}
    place = {"commit": literal(run.commit), "started_at": literal(run.started_at, results.c.started_at.type)}
    _copy(connection, results, source, run, **times, **place)


def fill(urls):
    """The copies have no samples or counters, and are not searched for regressions."""
    for (_, count), url in urls.items():
        commits = line(count // SERIES)
        with open_store(url) as store:
            store.add(records(0, 1))
            with store.read() as connection:
                first = dict(connection.execute(select(runs.c.device_name, runs.c.id)).all())
            later = [
                (index, make_run(index, commits[index - 1 : index + 1], on=index, device=device, **fields))
                for index in range(1, len(commits))
                for device in DEVICES
                for fields in [{"environment": {"rocm": "7.1"}, "declared": VARIANTS}]
            ]
            store.add(run for _, run in later)
            with store.write() as connection:
                for index, run in later:
                    _copy_night(connection, first[run.device.name], run, index)
                connection.execute(update(runs).values(finished_at=day(len(commits))))
                newest = select(func.max(results.c.seq)).where(results.c.series == series.c.id)
                connection.execute(update(series).values(latest=newest.scalar_subquery()))
                unanalysed.mark_analysed(connection, unanalysed.backlog(connection))
                commit_speeds.mark_runs(connection, (run.id for _, run in later))
            LocalService(store).analyse()

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import func, select

from flopwatch.core.errors import EnvironmentFailure, InputError
from flopwatch.store import database, engine, open_store, schema_version
from flopwatch.store.tables import metadata
from flopwatch.store.tables.results import results
from tests.support.databases import free_port
from tests.support.records import make_result, make_run, sweeps


def count(store):
    with store.read() as connection:
        return connection.scalar(select(func.count()).select_from(results))


def test_migrations_make_the_tables_that_the_code_declares(store):
    with store.read() as connection:
        differences = compare_metadata(MigrationContext.configure(connection), metadata)
    assert [each for each in differences if "procrastinate" not in str(each)] == []


def test_adding_twice_changes_nothing(store):
    records = list(sweeps([500, 510, 520]))
    first, second = store.add(records + records[:2]), store.add(records)
    assert (first.new, first.duplicates) == (3, 1)
    assert (second.new, second.duplicates) == (0, 3)
    assert count(store) == 3


def test_a_run_may_span_batches(store):
    run = make_run(0)
    assert store.add([run, *(make_result(run, size=size) for size in range(1, 1202))]).new == 1201


def test_a_result_without_its_run_is_named_and_the_rest_kept(store):
    orphan = make_result(make_run(9))
    added = store.add([orphan, *sweeps([500])])
    assert added.new == 1
    assert added.rejected == [f"result {orphan.id}: its run {orphan.run} is missing"]


def test_text_that_postgres_cannot_hold_is_stored_all_the_same(store):
    run = make_run(0)
    store.add([run, make_result(run, status="crashed", reason="a\0b \udc80", flags=["\0\udc80"])])
    with store.read() as connection:
        assert connection.scalar(select(results.c.reason)) == "a\ufffdb ?"
        assert connection.scalar(select(results.c.flags)) == ["\0?"]


def test_writers_at_once_store_each_result_once(store):
    records = list(sweeps(range(500, 520)))
    with ThreadPoolExecutor(6) as pool:
        assert sum(added.new for added in pool.map(store.add, [records] * 6)) == 20
    assert count(store) == 20


def test_a_long_import_lets_another_writer_in(db_url, monkeypatch):
    monkeypatch.setattr(database, "_STREAK_S", 0.5)
    monkeypatch.setattr(engine, "_BUSY_TIMEOUT_S", 10)
    begun, done = threading.Event(), threading.Event()

    def keep_writing(store):
        while not done.is_set():
            with store.write():
                begun.set()
                time.sleep(0.3)

    with open_store(db_url) as one, open_store(db_url) as other, ThreadPoolExecutor() as pool:
        pool.submit(keep_writing, one)
        try:
            assert begun.wait(60)
            run = make_run(0)
            assert other.add([run, make_result(run)]).new == 1
        finally:
            done.set()


def test_a_writer_that_never_gets_its_turn_is_told_why(sqlite_url, monkeypatch):
    monkeypatch.setattr(engine, "_BUSY_TIMEOUT_S", 0.01)
    refused = pytest.raises(EnvironmentFailure, match="Another program is writing")
    with open_store(sqlite_url) as one, open_store(sqlite_url) as other, one.write(), refused:
        other.add([make_run(0)])


def test_processes_may_set_up_one_database_at_once(db_url):
    script = "import sys; from flopwatch.store import open_store\nwith open_store(sys.argv[1]): pass"
    processes = [subprocess.Popen([sys.executable, "-c", script, db_url]) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]


def test_a_current_database_opens_without_alembic(sqlite_url):
    with open_store(sqlite_url):
        pass
    script = (
        "import sys; from flopwatch.store import open_store\n"
        "with open_store(sys.argv[1]): assert 'alembic' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, sqlite_url], check=True)


def test_a_newer_schema_is_refused_untouched(db_url, tmp_path):
    with open_store(db_url) as store, store.write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(EnvironmentFailure, match=r"schema 9999.*upgrade flopwatch"), open_store(db_url):
        pass
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_an_older_postgres_database_waits_for_the_word(postgres_url, monkeypatch):
    with open_store(postgres_url):
        pass
    known = schema_version.known_versions()
    monkeypatch.setattr(schema_version, "known_versions", lambda: [*known, "9999"])
    with pytest.raises(EnvironmentFailure, match="flopwatch db upgrade"), open_store(postgres_url):
        pass


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("results.db", "not valid"),
        ("postgresql://me:hunter2@127.0.0.1:port/db", "not valid"),
        ("postgresql://me:a@hunter2@127.0.0.1/db", "%40"),
        ("mysql://me:hunter2@127.0.0.1/db", "'mysql' databases are not supported"),
        ("sqlite://", "names no file"),
        ("sqlite://results.db", "names no file"),
        ("sqlite:////no/such/folder/x.db", "/no/such/folder does not exist"),
    ],
)
def test_a_bad_url_is_one_line_without_the_password(url, message):
    with pytest.raises(InputError, match=message) as caught, open_store(url):
        pass
    assert "hunter2" not in caught.value.message


@pytest.mark.parametrize("form", ["me:hunter2@127.0.0.1:{}/db", "127.0.0.1:{}/db?password=hunter2"])
def test_an_unreachable_server_is_one_line_without_the_password(form):
    url = "postgres://" + form.format(free_port())
    with pytest.raises(EnvironmentFailure, match="server is running") as caught, open_store(url):
        pass
    assert "hunter2" not in caught.value.message
    assert "\n" not in caught.value.message


def test_a_file_that_is_no_database_is_left_alone(sqlite_url):
    path = Path(sqlite_url.removeprefix("sqlite:///"))
    path.write_text("notes " * 100)
    with pytest.raises(EnvironmentFailure, match="not a database"), open_store(sqlite_url):
        pass
    assert path.read_text() == "notes " * 100

"""Which results are in a branch's history, and in what order."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flopwatch.core.records import Commit, Retraction
from flopwatch.store import ancestry, open_store
from flopwatch.store.queries.filters import Filters
from flopwatch.store.queries.paging import Paging, every
from flopwatch.store.queries.results import commit_results, latest_results
from flopwatch.store.queries.series import history, list_series
from flopwatch.store.unanalysed import backlog
from tests.support.records import commit, day, line, make_result, make_run, sha, sweeps


def sweep(store, at, commits, speed, **fields):
    run = make_run(at, commits, **fields)
    result = make_result(run, speed)
    store.add([run, result])
    return result


def speeds(store, **options):
    """The one series' history, oldest first, read two points a page."""
    with store.read() as connection:
        (series,) = list_series(connection, Filters(), Paging()).items
        points = every(lambda paging: history(connection, series.id, Paging(paging.cursor, 2), **options))
        return [round(point.rate) for point in points][::-1]


def latest(store):
    with store.read() as connection:
        return [round(each.rate) for each in latest_results(connection, None, Filters(), Paging()).items]


def test_order_is_ancestry_whatever_the_dates_and_the_order_of_measuring(store):
    graph = [commit("a", on=9), commit("b", "a", on=5), commit("c", "b", on=1)]
    tip = {"refs/heads/main": sha("c")}
    sweep(store, "c", graph, 3, on=1)
    sweep(store, "a", graph[:1], 1, on=2, branch=None, refs=tip)
    sweep(store, "b", graph[:2], 2, on=3, branch=None, refs=tip)
    assert speeds(store) == [1, 2, 3]
    assert speeds(store, everything=True) == [3, 1, 2]
    assert latest(store) == [3]


def test_an_old_commits_results_cost_no_more_than_the_newests(tmp_path):
    """In steps of SQLite's virtual machine."""
    with open_store(f"sqlite:///{tmp_path}/history.db") as store:
        store.add(sweeps([500] * 200))

        def steps(revision):
            taken = []
            with store.read() as connection:
                connection.connection.set_progress_handler(lambda: taken.append(1), 1)
                assert len(commit_results(connection, revision, Filters(), Paging()).items) == 1
            return len(taken)

        assert steps(sha(0)) < 1.2 * steps(sha(199))


def test_run_files_may_arrive_in_any_order(store):
    records = list(sweeps(range(1, 16)))
    files = [records[index : index + 2] for index in range(0, len(records), 2)]
    random.Random(1).shuffle(files)
    for file in files:
        store.add(file)
    assert speeds(store) == list(range(1, 16))
    assert latest(store) == [15]


def test_a_commit_measured_twice_has_two_points(store):
    store.add(sweeps([1, 2]))
    sweep(store, 0, [], 7, on=5, branch=None)
    sweep(store, 1, [], 8, on=6)
    assert speeds(store) == [1, 7, 2, 8]
    assert latest(store) == [8]


@pytest.mark.parametrize("fields", [{"dirty": True}, {"purpose": "compare"}, {"purpose": "bisect"}])
def test_only_clean_sweeps_enter_a_history(store, fields):
    store.add(sweeps([1, 2]))
    sweep(store, 1, [], 9, on=5, **fields)
    assert speeds(store) == [1, 2]
    assert speeds(store, everything=True) == [1, 2, 9]
    assert latest(store) == [2]


def test_outside_a_repository_the_latest_is_the_newest_run(store):
    sweep(store, None, [], 2, on=2)
    sweep(store, None, [], 1, on=1)
    assert (speeds(store), latest(store)) == ([], [2])


def test_a_merged_branch_keeps_its_own_history(store):
    a, b, side = commit("a"), commit("b", "a", on=2), commit("side", "a", on=1)
    sweep(store, "a", [a], 1)
    sweep(store, "side", [side, a], 9, on=1, branch="feature/x")
    sweep(store, "b", [b, a], 2, on=2)
    sweep(store, "m", [commit("m", "b", "side", on=3), b, side, a], 3, on=3)
    assert speeds(store) == [1, 2, 3]
    assert speeds(store, branch="feature/x") == [1, 9]


def test_a_pull_that_makes_main_the_second_parent_loses_no_night(store):
    a, b, mine = commit("a"), commit("b", "a", on=1), commit("mine", "a", on=2)
    sweep(store, "b", [b, a], 1, on=1)
    sweep(store, "m", [commit("m", "mine", "b", on=3), mine, b, a], 2, on=3)
    assert speeds(store) == [1, 2]


def test_a_force_push_drops_the_old_commits(store):
    store.add(sweeps([1, 2, 3]))
    run = make_run("new", [commit("new", 0, on=4)], on=4, host="another")
    store.add([run])
    with store.read() as connection:
        assert len(backlog(connection).stale) == 1
    assert (speeds(store), latest(store)) == ([1], [1])


def test_a_stale_checkout_does_not_rewind_a_branch_and_a_reset_does(store):
    store.add(sweeps([1, 2, 3]))
    sweep(store, 1, [], 8, on=5, host="laptop")
    assert speeds(store) == [1, 2, 8, 3]
    sweep(store, 1, [], 9, on=6)
    assert speeds(store) == [1, 2, 8, 9]


def test_shallow_clones_fall_back_on_dates_and_leave_out_pull_requests(store):
    for name, on in (("b", 2), ("a", 1), ("c", 3)):
        sweep(store, name, [Commit(sha=sha(name), committed_at=day(on))], on, on=on)
    sweep(store, "pr", [Commit(sha=sha("pr"), committed_at=day(4))], 9, on=4, branch=None)
    assert speeds(store) == [1, 2, 3]


def test_imports_go_by_date_until_git_tells_their_ancestry(store):
    imported = {"purpose": "import", "origin": "imported", "branch": None}
    for name, on, speed in ((1, 5, 2), (0, 7, 1)):
        sweep(store, name, [Commit(sha=sha(name), committed_at=day(on))], speed, **imported)
    assert (speeds(store), latest(store)) == ([2, 1], [1])
    store.add([make_run(2, line(3), on=9)])
    assert (speeds(store), latest(store)) == ([1, 2], [2])


def test_an_import_may_be_newer_than_the_last_sweep(store):
    imported = {"purpose": "import", "origin": "imported", "branch": None}
    store.add([make_run(1, line(2))])
    sweep(store, 2, line(3)[2:], 1, **imported)
    sweep(store, 9, line(10)[9:], 2, **imported)
    sweep(store, "side", [commit("side", 0, on=5)], 9, **imported)
    assert speeds(store) == [1, 2]


def test_a_retracted_result_leaves_the_history_and_stays_stored(store):
    store.add(sweeps([1, 2]))
    result = sweep(store, 2, line(3), 9, on=2)
    store.add([Retraction(result=result.id, reason="a barrier was missing", retracted_at=day(3))])
    assert (speeds(store), latest(store)) == ([1, 2], [2])
    assert speeds(store, everything=True) == [1, 2, 9]


@given(
    st.lists(st.tuples(st.none() | st.lists(st.integers(0, 12), max_size=2), st.integers(0, 5)), max_size=12)
)
def test_any_graph_is_ordered_whole_and_parents_come_first(nodes):
    graph = {
        str(index): ancestry.Node(parents and [str(p) for p in parents], day(on), index)
        for index, (parents, on) in enumerate(nodes)
    }
    assert sorted(ancestry.oldest_first(graph)) == sorted(graph)
    assert len(set(ancestry.history(graph, "0", {"main"}))) <= len(graph)
    acyclic = {
        k: n._replace(parents=[p for p in n.parents or () if int(p) > int(k)]) for k, n in graph.items()
    }
    order = ancestry.oldest_first(acyclic)
    for name, node in acyclic.items():
        assert all(order.index(parent) < order.index(name) for parent in node.parents if parent in graph)

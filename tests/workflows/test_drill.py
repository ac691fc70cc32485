from tests.support.drill import FAULTS, drill


def test_every_result_is_stored_once_whatever_fails(tmp_path):
    tally = drill(tmp_path, jobs=36, rounds=1, seed=1)
    assert tally["jobs"] == {"succeeded": 36}
    assert (tally["stored"], tally["missing"], tally["doubled"], tally["stray_runs"]) == (108, 0, 0, 0)
    assert set(tally["faults"]) == set(FAULTS)
    assert tally["late_reports_refused"] >= 1
    assert (tally["runners_alive"], tally["tracebacks"], tally["token_in_logs"]) == (4, 0, False)

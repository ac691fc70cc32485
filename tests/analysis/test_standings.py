import pytest

from flopwatch.analysis.standings import judge, rank
from flopwatch.core.result_view import view_result
from flopwatch.schemas import Standing
from tests.support.records import day, make_result, make_run


def stored(*arguments, version="1", **fields):
    run = make_run(0)
    result = make_result(run, *arguments, **fields)
    more = {"series": "s", "purpose": "sweep", "started_at": day(0), "position": 0, "retraction": None}
    return Standing.model_validate(
        vars(result) | vars(view_result(run, result)) | more | {"baseline_version": version}
    )


@pytest.mark.parametrize(
    ("head", "verdict"),
    [
        (stored(450), "slower"),
        (stored(550), "faster"),
        (stored(494), "same"),
        (stored(450, spread=0.2), "unsure"),
        (stored(450, baseline=540), "same"),
        (stored(500, baseline=700, version="2"), "same"),
        (stored(450, baseline=None, time_low_s=None), "unsure"),
        (stored(status="wrong"), "broke"),
        (None, "base_only"),
    ],
    ids=[
        "slower",
        "faster",
        "noise",
        "too wide",
        "clocks fell",
        "library changed",
        "no interval",
        "wrong",
        "gone",
    ],
)
def test_verdicts_against_500(head, verdict):
    assert judge(stored(500), head)[0] == verdict


def test_a_chain_of_near_ties_is_not_one_tie():
    entrants = [stored(speed, variant=str(speed), spread=0.001) for speed in (492, 500, 496, 488)]
    assert [(each.variant, each.rank) for each in rank(entrants)] == [
        ("500", 1),
        ("496", 1),
        ("492", 3),
        ("488", 3),
    ]

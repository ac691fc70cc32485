import pytest
from hypothesis import given
from hypothesis import strategies as st

from flopwatch.analysis.verdict import DISTURBANCES, judge
from flopwatch.core.result_view import view_result
from flopwatch.schemas import StoredResult
from tests.support.records import day, make_result, make_run


def stored(*arguments, version="1", **fields):
    run = make_run(0)
    result = make_result(run, *arguments, **{"spread": 0.003} | fields)
    more = {"series": "s", "purpose": "sweep", "started_at": day(0), "position": 0, "retraction": None}
    return StoredResult.model_validate(
        vars(result) | vars(view_result(run, result)) | more | {"baseline_version": version}
    )


CASES = {
    "slower": (stored(450), "slower", 0.9),
    "faster": (stored(550), "faster", 1.1),
    "noise": (stored(496), "same", 0.992),
    "too wide": (stored(450, spread=0.2), "unsure", 0.9),
    "the clocks drifted": (stored(485, baseline=582), "same", 1),
    "slower on a day when the clocks drifted": (stored(475, baseline=588), "slower", 0.969),
    "both fell a tenth": (stored(450, baseline=540), "slower", 0.9),
    "both fell 350 times": (stored(500 / 350, baseline=600 / 350), "slower", 1 / 350),
    "the library gained, and the kernel lost": (stored(450, baseline=648), "slower", 0.9),
    "only the library gained": (stored(494.5, baseline=657), "same", 0.989),
    "the figures disagree": (stored(570, baseline=795), "unsure", 1),
    "both fell a tenth on a busy CPU": (stored(450, baseline=540, flags=["busy_cpu"]), "same", 1),
    "a busy CPU and no baseline": (stored(450, baseline=None, flags=["busy_cpu"]), "unsure", 0.9),
    "another library": (stored(500, baseline=700, version="2"), "same", 1),
    "no interval": (stored(450, baseline=None, time_low_s=None), "unsure", 0.9),
    "wrong": (stored(status="wrong"), "broke", None),
    "gone": (None, "base_only", None),
}


@pytest.mark.parametrize(("head", "verdict", "speedup"), CASES.values(), ids=CASES)
def test_verdicts_against_500_with_a_baseline_of_600(head, verdict, speedup):
    found = judge(stored(500), head)
    assert found.verdict == verdict
    assert (found.change and found.change.factor()) == (speedup and pytest.approx(speedup, rel=0.002))


def test_a_baseline_that_moved_is_named_and_both_figures_are_given():
    found = judge(stored(500), stored(450, baseline=648))
    assert (found.own.factor(), found.ratio.factor()) == pytest.approx((0.9, 0.9 / 1.08))
    assert found.note == "the baseline ran 8.0% faster"


@pytest.mark.parametrize(("share", "verdict"), [(0.8, "same"), (0.1, "slower")])
def test_with_the_same_code_the_machine_explains_more_but_not_everything(share, verdict):
    assert judge(stored(500), stored(500 * share, baseline=600 * share), same_code=True).verdict == verdict


@pytest.mark.parametrize("flag", sorted(DISTURBANCES))
def test_a_disturbed_timing_on_either_side_gives_no_figure(flag):
    for pair in [(stored(300, flags=[flag]), stored(375)), (stored(375), stored(300, flags=[flag]))]:
        found = judge(*pair)
        assert (found.verdict, found.change) == ("unsure", None) and flag in found.note


@given(st.floats(1, 5000), st.floats(1, 5000))
def test_a_kernel_is_never_blamed_for_much_more_or_much_less_than_it_lost(speed, baseline):
    found = judge(stored(500), stored(speed, baseline=baseline))
    if found.verdict == "slower":
        assert found.change.factor() == pytest.approx(speed / 500, rel=0.07)
    assert found.verdict == "slower" or speed > 500 * 0.93


@given(st.floats(0.5, 2), st.floats(0.5, 2), st.floats(1, 2), st.sampled_from([0.003, 0.03]))
def test_against_one_baseline_a_faster_kernel_never_leaves_room_for_a_large_loss(
    baseline, speed, gain, spread
):
    def least(share):
        head = stored(500 * share, baseline=600 * baseline, spread=spread)
        return judge(stored(500), head).change.factor(-1)

    assert least(speed * gain) > min(least(speed), 0.85) * 0.999

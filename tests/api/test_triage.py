import pytest

from flopwatch.client import ApiError, Client
from tests.support.access import make_token
from tests.support.fleet import served


def test_no_note_is_lost_and_the_log_names_the_token(nights):
    nights.sweep(500, times=5)
    (finding,) = nights.sweep(400)
    with (
        served(nights.store) as url,
        Client(url, make_token(nights.store, "triage")) as first,
        Client(url, make_token(nights.store, "triage")) as second,
    ):
        seen = len(first.finding(finding.id).events)
        first.triage(finding.id, "accepted", "the price of a fix", seen)
        with pytest.raises(ApiError, match=r"accepted meanwhile \(the price of a fix\)"):
            second.triage(finding.id, "dismissed", "noise", seen)
        after = second.triage(finding.id, "confirmed", " ", seen + 1)
        names = [first.caller().name, second.caller().name]
    assert (after.state, after.note) == ("confirmed", "the price of a fix")
    assert [event.token for event in after.events[seen:]] == names

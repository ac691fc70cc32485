from playwright.sync_api import expect

from flopwatch.client import Client
from flopwatch.core.records import Profile
from flopwatch.store import open_store
from tests.support.history import HOSTILE
from tests.support.records import make_result, make_run
from tests.support.serving import serving, visit


def test_a_results_page_names_its_limit_with_evidence_and_remedy(page, tmp_path):
    run, url = make_run(), f"sqlite:///{tmp_path}/limits.db"
    result = make_result(run, 200)
    result.baselines[0].name = HOSTILE
    profiles = [
        Profile(id=str(count), result=result.id, baseline=side, tool="rocprofv3", valid=True, metrics=metrics)
        for side, count in ((None, 3), (HOSTILE, 0))
        for metrics in [{"lds_util_pct": 80, "lds_conflicts_per_access": count}]
    ]
    with open_store(url) as store:
        store.add([run, result, *profiles])
    with serving(tmp_path, "--db", url) as site, Client(site["api"]) as client:
        assert client.explanation(result.id).limits[0].cause == "bank_conflicts"
        visit(page, f"{site['dashboard']}/result?id={result.id}")
        row = page.get_by_role("row").filter(has_text="kernels/rocm/swizzled")
        expect(row).to_contain_text(f"LDS bank conflicts per access: 3 ({HOSTILE}: 0)")
        row.scroll_into_view_if_needed()

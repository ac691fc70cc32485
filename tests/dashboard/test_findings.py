from flopwatch.store.export import export
from tests.support.serving import LAPTOP, chromium, serving, settle, visit

VARIANT = "<b>**x**</b>"


def test_a_finding_is_reached_from_the_overview_triaged_and_its_result_retracted(
    nights, sqlite_url, tmp_path
):
    nights.sweep({VARIANT: 500}, times=5)
    (finding,) = nights.sweep({VARIANT: 400}, spills=7)
    with serving(tmp_path, "--db", sqlite_url) as address, chromium() as browser:
        page = browser.new_page(viewport=LAPTOP)
        page.set_default_timeout(120_000)
        visit(page, address["dashboard"])
        page.get_by_role("link", name=finding.headline).click()
        page.get_by_label("Note", exact=True).fill("*worth* it")
        settle(page)
        page.get_by_role("combobox").last.fill("accepted")
        page.keyboard.press("Enter")
        page.get_by_role("button", name="Save").click()
        page.get_by_role("cell", name="*worth* it").wait_for()
        assert (nights.only().state, nights.only().note) == ("accepted", "*worth* it")
        assert page.get_by_role("cell", name="vgprs").count() == 1

        visit(page, f"{address['dashboard'].rstrip('/')}/result?id={nights.results[-1]}")
        page.get_by_text("Retract this result").click()
        page.get_by_label("Reason").fill("a race")
        page.get_by_role("button", name="Retract", exact=True).click()
        page.get_by_text("Retract this result").wait_for(state="detached")
    assert [record.reason for record in retractions(nights)] == ["a race"]


def retractions(nights):
    with nights.store.read() as connection:
        return [record for record in export(connection) if record.record == "retraction"]

"""The page in a real browser."""

import shutil
from pathlib import Path

import pytest
from commands import acmap
from made_up import made_up_run, save_result
from playwright.sync_api import expect, sync_playwright

pytestmark = pytest.mark.browser
AWKWARD = """</script><b>'a' & "b"</b>"""
FINALS = {"Finetune": 9, "L2P": 30, "SimpleCIL": 44, "EASE": 46, "SSIAT": 55, "TUNA": 57, "ACMap": 45, AWKWARD: 100}


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    out = tmp_path_factory.mktemp("out")
    for label, final in FINALS.items():
        for seed in (1, 2):
            save_result(out, made_up_run(label, seed, "mine" if label == AWKWARD else None), [90, final - seed / 10])
    assert acmap("report", out).code == 0
    return Path(out, "report")


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser, report):
    """Opens the page. It must raise no error, and ask for no other file."""
    faults = []

    def opened(**options):
        page = browser.new_context(permissions=["clipboard-read", "clipboard-write"], **options).new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: request.url.endswith("/index.html") or faults.append(request.url))
        page.goto((report / "index.html").as_uri())
        return page

    yield opened
    for context in browser.contexts:
        context.close()
    assert not faults


def methods_in(page):
    return page.locator("#main tbody td:first-child").all_text_contents()


def test_a_table_sorts_by_number_and_comes_back_with_its_families(visit):
    page = visit()
    final, by_final = page.locator("#main thead button").nth(2), sorted(FINALS, key=FINALS.get)
    assert methods_in(page) == list(FINALS)
    for expected in (by_final[::-1], by_final, list(FINALS)):
        final.click()
        assert methods_in(page) == expected
    assert page.locator("#main tbody th").all_text_contents()[-2:] == ["Merged adapters", "Other methods"]


def test_each_curve_has_a_switch(visit):
    page = visit()
    curves = page.locator("#accuracy-curves .scatterlayer .trace")
    expect(curves).to_have_count(5)
    page.get_by_label("Finetune").check()
    expect(curves).to_have_count(6)
    page.get_by_label(AWKWARD).uncheck()
    expect(curves).to_have_count(5)
    shown = page.evaluate("document.querySelector('.chart').data.filter(line => line.visible).map(line => line.y[1])")
    assert shown == [8.85, 45.85, 54.85, 56.85, 44.85]


def test_the_button_copies_the_tables_latex(visit, report):
    page = visit()
    page.locator("#main").get_by_role("button", name="Copy LaTeX").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == (report / "tables/main.tex").read_text()


def test_the_contents_lead_to_every_table_and_unfold_it(visit, report):
    page = visit()
    targets = {link.get_attribute("href")[1:] for link in page.locator("nav a").all()}
    assert {path.stem for path in report.glob("tables/*.md")} <= targets
    assert all(page.locator(f"[id='{target}']").count() == 1 for target in targets)
    page.locator("nav").get_by_text("Settings and hardware").click()
    expect(page.locator("#settings table")).to_be_visible()


@pytest.mark.parametrize("has_scripts", [True, False])
def test_it_fits_a_phone_and_reads_without_scripts(visit, has_scripts):
    page = visit(java_script_enabled=has_scripts, viewport={"width": 360, "height": 700})
    assert methods_in(page) == list(FINALS)
    assert page.locator("#accuracy-curves img").is_visible() != has_scripts
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

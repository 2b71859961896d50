"""The page, in Chromium."""

import pytest
from playwright.sync_api import expect

from opbench_flows.blocks import read_block
from opbench_tasks.pipeline.finish import record_failure
from opbench_tasks.pipeline.publish import publish
from opbench_tasks.report.assembly import read_report

HOSTILE = "</script><img src=x onerror=document.title='hit'>{{7*7}}"


def names(page):
    return page.locator("#cases tbody td:first-child")


def test_the_run_and_its_open_alerts_come_first(nights, visit):
    page = visit()
    expect(page.locator("h1")).to_contain_text("1 alert still open, 1 faster")
    expect(page.locator("#alerts article")).to_contain_text(["opbench alerts reproduce"])
    page.click("text=Show its 1 case")
    expect(names(page)).to_have_text(["add:1"])
    page.click("text=This run")
    expect(page.locator("#summary h2")).to_contain_text(["Faster", "Still failing"])


def test_the_table_is_searched_and_sorted(nights, visit):
    page = visit()
    expect(names(page).first).to_have_text("sick")
    expect(page.locator("#cases polyline[points*=' ']")).to_have_count(3)
    page.click("th >> text=time")
    expect(names(page)).to_have_text(["mm:1", "add:2", "add:1", "sick"])
    page.click("th >> text=time")
    page.fill("#search", "ADD forward")
    expect(names(page)).to_have_text(["add:1", "add:2"])
    expect(names(visit("#" + page.url.partition("#")[2]))).to_have_text(["add:1", "add:2"])


def test_a_link_opens_a_series_with_its_band_builds_and_alert(nights, visit):
    first = visit()
    first.click("#cases >> text=add:1")
    page = visit("#" + first.url.partition("#")[2])
    expect(page.locator("dialog h2")).to_have_text("add:1")
    for mark, count in {"dot": 8, "build": 8, "band": 1, "opened": 1}.items():
        expect(page.locator(f".chart .{mark}")).to_have_count(count)
    dots = [dot.bounding_box() for dot in page.locator(".chart .dot").all()]
    assert dots[4]["x"] < page.locator(".opened").bounding_box()["x"] < dots[5]["x"]
    assert dots[4]["y"] > dots[5]["y"]
    page.locator(".night").first.hover()
    expect(page.locator("output")).to_contain_text("2026-01-30 00:00 UTC · 10.0 µs")
    page.keyboard.press("Escape")
    expect(page.locator("dialog")).to_be_hidden()
    expect(visit("#series=gone").locator("dialog")).to_contain_text("No such series")


# The ratio of luminances that WCAG defines, of each text and the nearest colour behind it.
WORST_CONTRAST = """() => {
  const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const light = (colour) => {
    pen.fillStyle = colour;
    pen.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((v) => ((v / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (e) => {
    const colour = getComputedStyle(e).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? behind(e.parentElement) : colour;
  };
  const texts = [...document.querySelectorAll("body *")].filter((e) => e.innerText && e.offsetWidth);
  const ratios = texts.map((e) => light(getComputedStyle(e).color) / light(behind(e)));
  return [Math.min(...ratios.map((r) => Math.max(r, 1 / r))), light(behind(document.body))];
}"""  # noqa: E501


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_heat_map_is_readable_in_both_schemes_and_without_colour(track, visit, scheme):
    track.night({"add:1": 10, "add:2": 10, "mm:1": 10})
    publish(track.night({"add:1": 20, "add:2": 10, "mm:1": 5}), read_block)
    page = visit("#view=map")
    page.emulate_media(color_scheme=scheme)
    expect(page.locator("#map th b")).to_have_text(["add", "mm"])
    expect(page.locator("#map .moved")).to_contain_text(["▲ +", "▼ −50%"])  # noqa: RUF001
    contrast, background = page.evaluate(WORST_CONTRAST)
    assert contrast >= 4.5 and (background > 0.5) == (scheme == "light")
    page.click("#theme")
    assert (page.evaluate(WORST_CONTRAST)[1] > 0.5) == (scheme == "dark")


def test_a_name_or_an_error_is_only_text(track, visit):
    track.night({HOSTILE: 10, "b": 10}, testbed=HOSTILE)
    report = track.night({HOSTILE: 20, "b": "error"}, testbed=HOSTILE, error=HOSTILE)
    publish(report, read_block)
    page = visit()
    page.click("text=Heat map")
    page.click("#map a.moved")
    expect(page.locator("dialog h2")).to_have_text(HOSTILE)
    for part in "#alerts", "#summary":
        expect(page.locator(part)).to_contain_text(HOSTILE)
    assert page.locator("img").count() == 0


def test_a_failed_run_says_so_even_as_the_first(track, visit):
    plan = track.store.read_plan(track.night({}, finish=False))
    assert publish(record_failure(track.settings, plan, "no torch"), read_block) == []
    expect(visit().locator("#run")).to_contain_text("no torch")


def test_an_older_run_replaces_no_page_and_can_be_written_elsewhere(
    nights, track, tmp_path, opbench
):
    page, first = tmp_path / "site/nightly/index.html", track.store.run_ids()[0]
    publish(read_report(track.settings, first), read_block)
    assert "1 alert still open" in page.read_text()
    opbench("report", first, "--store=.", "--html=old/site")
    [written] = (tmp_path / "old/site").iterdir()
    assert "3 new cases" in written.read_text()


def test_a_case_far_from_the_limit_is_listed(track, visit):
    far = {"bound": "memory", "limit_percent": 4.0, "gb_per_s": 1.5}
    publish(track.night({"erf:1": 10}, **far), read_block)
    page = visit()
    expect(page.locator("#cases tbody tr")).to_contain_text("4%")
    page.click("#cases >> text=erf:1")
    expect(page.locator("dialog")).to_contain_text("4% of the memory limit")
    page = visit("#view=summary")
    expect(page.locator("#summary")).to_contain_text("Farthest from the machine's limit")
    expect(page.locator("#summary table").last).to_contain_text("1.5 GB/s")


def test_a_cases_variants_are_shown_together(opbench, tmp_path, visit):
    (tmp_path / "b.py").write_text(
        "import opbench, time\n@opbench.benchmark\ndef wait():\n"
        "    return {'long': lambda: time.sleep(4e-3), 'brief': lambda: time.sleep(1e-3)}"
    )
    opbench("run", "--suite=b.py", "--store=.", env={"OPBENCH_TIMING__PROCESSES": "1"})
    page = visit()
    page.click("#cases >> text=wait_brief")
    expect(page.locator(".variants td a")).to_have_text(["long", "brief"])
    expect(page.locator(".variants [role=img] polyline")).to_have_count(2)
    page.click(".variants >> text=long")
    expect(page.locator("dialog h2")).to_have_text("wait_long")

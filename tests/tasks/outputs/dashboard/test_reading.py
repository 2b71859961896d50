"""Times, suspects, runs and names that a reader must not mistake, in Chromium."""

import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from opbench_flows.blocks import read_block
from opbench_tasks.pipeline.publish import publish
from opbench_tasks.summary.render import as_text
from opbench_tasks.summary.run import summarise

# The name's text on each of its lines.
LINES = """(element) => {
  const lines = new Map(), range = new Range();
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  for (let text; (text = walker.nextNode()); ) {
    for (let n = 0; n < text.length; n++) {
      range.setStart(text, n);
      range.setEnd(text, n + 1);
      const top = Math.round(range.getBoundingClientRect().top);
      lines.set(top, (lines.get(top) ?? "") + text.data[n]);
    }
  }
  return [...lines.values()];
}"""


@pytest.fixture
def suspects(track):
    """Ten nights with no earlier build to run, in which `a` steps up after the seventh."""
    track.gone |= {str(build) for build in range(1, 11)}
    for night in range(10):
        times_us = {"a": (121 if night >= 7 else 100) + night % 2 / 10, "b": 50 + night % 2 / 10}
        report = track.night(times_us, bound="dispatch")
    publish(report, read_block)
    return report


@pytest.mark.parametrize("time_us", [861.5, 2.115, 9.996, 1234.5])
def test_a_case_has_one_time_in_every_view(track, visit, opbench, time_us):
    track.night({"a": 100})
    report = track.night({"a": 50}, median_us=time_us)
    publish(report, read_block)
    page = visit()
    shown = page.locator("#cases td.number").first.inner_text()
    assert float(shown.removesuffix(" µs").replace(",", "")) == pytest.approx(time_us, rel=0.005)
    expect(page.locator("#summary td[data-column=now]")).to_have_text(shown)
    assert f"  {shown}  " in as_text(summarise(report))
    assert f"{report.plan.run_id}  {shown}" in opbench("history", "a", "--store=.").stdout
    page.click("#cases td a")
    expect(page.locator(".now b")).to_have_text(shown)
    expect(page.locator("output")).to_contain_text(f"UTC · {shown} ·")
    publish(track.night({"a": 50}), read_block)
    page.reload()
    page.click("text=← Earlier")
    expect(page.locator("output")).to_contain_text(f"UTC · {shown} ·")


def test_the_headlines_words_find_its_cases(suspects, visit):
    page = visit()
    expect(page.locator("h1")).to_contain_text("1 suspect slower")
    found = {
        "slower": "a",
        "suspects": "a",
        "suspects slower": "a",
        "dispatch": "ab",
        "pool:po": "ab",
    }
    for query, names in found.items():
        page.fill("#search", query)
        expect(page.locator("#cases td a")).to_have_text([*names])
    page.fill("#search", "a pool:gpu")
    expect(page.locator("#cases")).to_contain_text("“pool:gpu”. A pool here is one of: pool.")


def test_a_suspect_says_what_it_is_measured_against(suspects, track, visit):
    page, seventh = visit(), track.store.run_ids()[6]
    page.click("#cases td a >> nth=0")
    words = rf"△ \+21% suspect slower \(.*\) against its speed up to run {seventh}\. It is not"
    expect(page.locator("dialog")).to_contain_text(re.compile(words))
    mark, dot = (page.locator(own).bounding_box() for own in (".reference", ".chart .dot >> nth=6"))
    assert mark["x"] < dot["x"] < mark["x"] + mark["width"]
    expect(page.locator("#summary td[data-column=against]")).to_contain_text(seventh)
    expect(page.locator("#summary")).not_to_contain_text(track.store.run_ids()[8])


def test_a_suspect_does_not_look_like_a_confirmed_slowdown(track, visit):
    track.night({"x:sure": 10, "x:unsure": 10})
    track.builds["1"].pop("x:unsure")  # The baseline fails on it, so nothing can confirm it.
    publish(track.night({"x:sure": 20, "x:unsure": 20}), read_block)
    page = visit("#view=map")
    sure, unsure = (page.locator(f"#map [title^='x:{name}']") for name in ("sure", "unsure"))
    expect(sure).to_have_text(re.compile(r"▲ \+\d+%$"))
    expect(unsure).to_have_text(re.compile(r"△ \+100%suspect$"))
    for name in "backgroundColor", "backgroundImage", "outlineStyle":
        style = f"(cell) => getComputedStyle(cell).{name}"
        assert sure.evaluate(style) != unsure.evaluate(style)


def test_a_confirmed_slowdown_is_not_hidden_by_a_suspect_of_the_same_case(track, visit):
    track.night({"a": 100}, median_us=10)  # This build takes ten times as long a night later.
    publish(track.night({"a": 200}), read_block)
    page = visit()
    expect(page.locator("#cases td.verdict")).to_have_text("slower, suspect slower")
    page.click("#cases td a")
    words = r"▲ \+\d+% slower.* beside 1: torch 1.*A suspect: \+\d+% against its speed up to run"
    expect(page.locator("dialog")).to_contain_text(re.compile(words))
    expect(visit("#view=map").locator("#map a")).to_have_class("cell moved")


def test_on_a_phone_a_run_is_chosen_by_buttons_and_by_dragging(suspects, visit):
    page = visit(width=390)
    page.tap("#cases td a >> nth=0")
    page.tap("text=← Earlier")
    expect(page.locator("output")).to_contain_text("2026-02-07")
    assert page.locator("text=Later →").bounding_box()["height"] >= 44
    dots = [dot.bounding_box() for dot in page.locator(".chart .dot").all()]
    finger = page.context.new_cdp_session(page)
    for kind, night in ("touchStart", 6), ("touchMove", 4), ("touchMove", 2), ("touchEnd", None):
        points = [] if night is None else [{"x": dots[night]["x"], "y": dots[6]["y"] - 30}]
        finger.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        page.wait_for_timeout(200)  # A faster drag is a fling, and the next tap would only stop it.
    expect(page).to_have_url(re.compile("night=20260201"))
    page.tap("text=Later →")
    expect(page.locator("output")).to_contain_text("2026-02-02")


def test_the_chosen_run_outlasts_a_link_and_a_switch_to_raw_times(nights, visit):
    page = visit("#q=add:1")
    page.click("#cases td a")
    expect(page.locator("output")).to_contain_text("2026-02-06")
    page.keyboard.press("ArrowLeft")
    page.locator(".night").first.hover()
    page.click("text=Raw times")
    shared = visit("#" + page.url.partition("#")[2])
    for own in page, shared:
        expect(own.locator("output")).to_contain_text("2026-02-05")
    shared.keyboard.press("Escape")
    shared.click("#cases td a")
    expect(shared.locator("output")).to_contain_text("2026-02-06")


def test_a_note_is_on_its_night_or_on_the_next(nights, track, opbench, visit):
    opbench("alerts", "void", track.store.run_ids()[4], "--store=.")
    for day, note in ("2026-02-01", "<b>new driver"), ("2026-02-03", "no power"):
        opbench("alerts", "annotate", day, note, "--store=.")
    page = visit("#q=add:2")
    page.click("#cases td a")
    expect(page.locator(".chart .noted")).to_have_count(2)
    page.keyboard.press("Home")
    notes = []
    for _ in range(7):
        notes.append(page.locator("output").inner_text().partition("✎ ")[2])
        page.keyboard.press("ArrowRight")
    assert notes == ["", "", "2026-02-01: <b>new driver", "", "2026-02-03: no power", "", ""]


def test_an_accepted_slowdown_says_so(track, opbench, visit):
    track.night({"a": 10, "b": 10})
    report = track.night({"a": 15, "b": 30})
    [of_a] = [alert for alert in report.alerts if alert.cases[0].case_id == "a"]
    opbench("alerts", "accept", of_a.alert_id, "--note=fine", "--store=.")
    expect(visit().locator("#cases td.verdict")).to_have_text(["slower", "slower, accepted"])
    expect(visit("#view=map&q=accepted").locator("#map a")).to_contain_text("accepted")


def test_an_accepted_suspect_says_so(track, opbench, visit):
    track.night({"a": 10})
    track.builds["1"].clear()
    run_id = track.night({"a": 20}).plan.run_id
    opbench("alerts", "accept", run_id, "--note=fine", "--store=.")
    expect(visit().locator("#cases td.verdict")).to_have_text("slower, accepted")


def test_on_a_phone_no_name_breaks_within_a_number(track, visit):
    name = "conv2d_IC1024_OC2048_kernel3_stride1_N128_H224224_W224224_eps0.00001_G1048576_cpu"
    track.night({name: 10})
    publish(track.night({name: 20}), read_block)
    page = visit(width=390)
    places = {"cases": "#cases td a", "map": ".shape > small", "summary": "#alerts h3 code"}
    for view, place in [*places.items(), ("cases", "dialog h2")]:
        page.click(f"#to-{view}")
        if place == "dialog h2":
            page.click("#cases td a")
        lines = page.locator(place).evaluate(LINES)
        assert len(lines) > 1 and not re.search(r"[\d.]\n[\d.]", "\n".join(lines))


def test_the_variants_chart_has_axes_and_a_look_for_each(track, visit):
    for _ in range(2):
        report = track.night({f"f:{n}": 10 * n for n in range(1, 10)})
    for batch in report.plan.shards[0].batches:
        batch.cases[:] = [replace(c, variant=c.case_id, config_id="f") for c in batch.cases]
    publish(report, read_block)
    page = visit()
    page.click("#cases td a")
    expect(page.locator(".variants .tick")).to_contain_text(["10.0 µs", "90.0 µs"])
    expect(page.locator(".variants .date").first).to_have_text("2026-01-30")
    look = "(l) => getComputedStyle(l).stroke + getComputedStyle(l).strokeDasharray"
    assert len({line.evaluate(look) for line in page.locator("[role=img] polyline").all()}) == 9
    # The speed-ups are the ratios of the times that every other view shows.
    cells = page.locator(".variants tr >> nth=3").locator("td.number")
    expect(cells).to_have_text(["40.0 µs", "0.25×"])

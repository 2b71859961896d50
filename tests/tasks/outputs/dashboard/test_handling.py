"""The page on a phone, by keyboard and by links, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from opbench_flows.blocks import read_block
from opbench_tasks.pipeline.publish import publish

LONG = "scaled_dot_product_attention_llama_bfloat16_causalTrue_cpu"


def test_on_a_phone_a_name_and_its_change_are_on_screen_together(track, visit):
    for time_us in 10, 10, 20:
        report = track.night({LONG: time_us})
    publish(report, read_block)
    page = visit("#view=cases", width=390)
    for part in "#cases td a", "#cases td .slower", "#cases td.verdict":
        expect(page.locator(part)).to_be_in_viewport(ratio=1)
    page.click("#cases td a")
    expect(page.locator(".chart")).to_be_in_viewport(ratio=1)
    assert min(label.bounding_box()["height"] for label in page.locator(".chart text").all()) >= 11
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_the_chart_is_read_by_keyboard(nights, visit):
    page = visit("#q=add:1")
    page.locator("#cases td a").press("Enter")
    expect(page.get_by_text("Close", exact=True)).to_be_focused()
    for key in "Home", "ArrowRight":
        page.keyboard.press(key)
    expect(page.locator("output")).to_contain_text("2026-01-31 00:00 UTC · 10.0 µs")
    expect(page.locator(".chart")).to_have_attribute("aria-valuetext", re.compile("2026-01-31"))
    page.keyboard.press("Escape")
    expect(page.locator("#cases td a")).to_be_focused()


def test_the_focus_stays_where_the_reader_is(track, visit):
    times_us = {f"a:{n}": 10 + n for n in range(101)}
    track.night(times_us)
    publish(track.night(times_us | {"a:7": 50}), read_block)
    page = visit()
    page.locator("th >> text=time").press("Enter")
    expect(page.locator("th >> text=time")).to_be_focused()
    page.locator("#cases >> text=Show more").press("Enter")
    expect(page.locator("#cases td a").last).to_be_focused()
    page.locator("text=Show its 1 case").press("Enter")
    expect(page.locator("#cases td a")).to_be_focused()


def test_closing_a_series_leaves_no_step_for_back(nights, visit):
    page = visit("#view=map")
    page.click("#to-cases")
    for close in lambda: page.click("text=Close"), lambda: page.keyboard.press("Escape"):
        page.click("#cases >> text=add:1")
        page.click("text=Raw times")
        close()
        expect(page).to_have_url(re.compile("#view=cases$"))
    page.go_back()
    expect(page.locator("#map")).to_be_visible()


@pytest.mark.parametrize("view", ["cases", "map"])
def test_a_shared_link_opens_with_its_view_in_sight(track, visit, view):
    track.night({"a": 10, "b": 10, "c": 10})
    publish(track.night({"a": 20, "b": 40, "c": 90}), read_block)
    expect(visit(width=390).locator("nav")).not_to_be_in_viewport()
    expect(visit(f"#view={view}", width=390).locator(f"#{view} td a").first).to_be_in_viewport()


def test_an_operators_name_finds_that_operator_alone(track, visit):
    publish(track.night({"mm:1": 1, "_sparse_mm:1": 1, "add:1": 1}), read_block)
    expect(visit("#q=mm").locator("#cases td a")).to_have_text(["mm:1"])
    expect(visit("#q=*mm").locator("#cases td a")).to_have_count(2)


def test_the_theme_outlasts_a_reload(nights, visit):
    page = visit()
    page.click("#theme")
    page.reload()
    expect(page.locator("html")).to_have_css("color-scheme", "dark")

"""Kernels, launches, the limit and the other device, in Chromium."""

import itertools
import re

import pytest
from playwright.sync_api import expect

from opbench_tasks.outputs.dashboard.page import write_dashboard
from tests.tasks.gpu_nights import GpuNights, invented_rows

# The elements that reach beyond the screen, or that hide a part of their content.
CUT_OFF = """() => [...document.querySelectorAll("main *, dialog[open], dialog[open] *")]
  .filter((e) => e.offsetWidth && (e.getBoundingClientRect().right > innerWidth
    || (getComputedStyle(e).overflowX === "auto" && e.scrollWidth > e.clientWidth)))
  .map((e) => e.outerHTML.slice(0, 80))"""


@pytest.fixture
def gpu(visit, gpu_nights):
    return lambda fragment="", width=1280: visit(fragment, width, gpu_nights.folder)


def column(page, name):
    number = page.locator("#cases th").all_text_contents().index(name) + 1
    return page.locator(f"#cases td:nth-child({number})")


def test_each_time_and_each_change_is_named(gpu):
    page = gpu("#q=add_small&sort=time")
    expect(column(page, "time")).to_have_text(
        ["1.28 µs", "2.32 µs", "kernel 1.10 µslaunch 13.1 µs", "launch 58.7 µsno kernel"]
    )
    expect(column(page, "change").nth(2)).to_have_text("▲ launch +50%kernel 0.0%")
    expect(column(gpu("#q=add_large_cuda"), "change")).to_contain_text("▲ kernel +20")


def test_a_slower_launch_is_drawn_although_the_kernels_level_is_flat(gpu):
    page = gpu("#q=add_small_cuda+forward")
    page.click("#cases td a")
    expect(page.locator("[aria-pressed=true]")).to_have_text("Launch times")
    before, after = (dot.bounding_box()["y"] for dot in page.locator(".chart .dot").all())
    assert before - after > 150
    expect(page.locator("output")).to_contain_text("kernel 1.10 µs, launch 13.1 µs · kernel level")
    page.keyboard.press("ArrowLeft")
    expect(page.locator("output")).to_contain_text("kernel 1.00 µs, launch 7.93 µs")


def test_a_kernels_share_of_the_limit_is_shown_whatever_its_launch_costs(gpu):
    page = gpu("#q=pool:gpu")
    page.click("th >> text=of the limit")
    expect(column(page, "of the limit")).to_have_text(["13%", "27%", "29%", "0.025%too small", ""])
    page.click("text=What the columns mean")
    expect(page.locator(".key")).to_contain_text(re.compile("a copy, a fill.*a warm L2 cache"))
    page.click("#cases >> text=gather_large_cuda")
    words = "its kernel reaches 29% of the memory limit of 2,800 GB/s, with a warm L2 cache"
    expect(page.locator("dialog")).to_contain_text(words)
    words = re.compile("Kernels farthest.*The GPU wins if.*The limit is the best rate", re.DOTALL)
    expect(gpu("#view=summary").locator("#summary")).to_contain_text(words)


def test_a_case_links_to_the_other_device_with_the_ratio(gpu):
    page = gpu("#q=add_medium_cpu")
    expect(column(page, "other device")).to_contain_text("launch 8.80 µsGPU 1.11× slower")
    page.click("#cases td a")
    words = "The GPU is 1.11× slower, launch included. For add forward, float32, it wins from 4,194"
    expect(page.locator(".other-device")).to_contain_text(words)
    page.click(".other-device a")
    expect(page.locator("dialog h2")).to_have_text("add_medium_cuda")
    expect(page.locator(".other-device")).to_contain_text("add_medium_cpu, 9.90 µs")


def test_a_view_has_every_pair_and_the_size_from_which_the_gpu_wins(gpu):
    page = gpu()
    page.click("nav >> text=CPU and GPU")
    page.click("text=add forward, float32: the GPU wins from 4,194,304 elements")
    expect(page.locator("#devices td:last-child")).to_have_text(
        ["6.1× slower", "1.11× slower", "61.7× faster"]
    )


def test_a_users_text_stays_text_beside_the_other_device(visit, tmp_path):
    name = "<img src=x><b>f</b>"
    rows = [row for row in invented_rows() if row["op"] == "gather"]
    for row in rows:
        row |= {"op": name, "case_name": f"{name}_{row['device']}"}
    GpuNights(tmp_path, rows).night()
    page = visit("#view=devices&q=backward")
    for place in "#devices summary", "#devices td >> nth=0", "#summary":
        expect(page.locator(place)).to_contain_text(name)
    page.click("#devices td a")
    expect(page.locator(".other-device")).to_contain_text(f"For {name} backward")
    expect(page.locator("img")).to_have_count(0)


@pytest.mark.parametrize("width", [1280, 390])
def test_the_heat_maps_devices_line_up(gpu, width):
    page = gpu("#view=map&q=add+forward", width)
    for size in "small", "medium", "large":
        cpu, cuda = (
            page.locator(f"#map [title^=add_{size}_{device}]").bounding_box()
            for device in ("cpu", "cuda")
        )
        assert cpu["x"] == cuda["x"] and 0 <= cuda["y"] - cpu["y"] - cpu["height"] < 5


@pytest.mark.parametrize("width", [390, 340])
def test_on_a_phone_nothing_is_cut_off(gpu, width):
    for view in "cases", "map", "devices", "summary":
        page = gpu(f"#view={view}&q=add", width)
        expect(page.locator(f"#{view} td").first).to_be_visible()
        assert page.evaluate(CUT_OFF) == []
    page.click("#to-cases")
    page.click("#cases td a")
    expect(page.locator(".chart")).to_be_visible()
    assert page.evaluate(CUT_OFF) == []


def test_the_night_that_an_h100_has_timed(h100_nights, visit, tmp_path):
    write_dashboard(h100_nights.reports[0], tmp_path / "site/nightly")
    page = visit("#q=add_small+forward&sort=time")
    expect(column(page, "time")).to_have_text(["2.11 µs", "kernel 1.00 µslaunch 7.93 µs"])
    page.fill("#search", "pool:opbench-gpu")
    page.click("th >> text=of the limit")
    expect(column(page, "of the limit").first).to_have_text("32%")
    for _ in range(2):
        page.click("#cases >> text=Show more")
    times = column(page, "time").all_inner_texts()
    assert sum(time.startswith("kernel") for time in times) == 297
    assert sum(time.endswith("no kernel") for time in times) == 143
    assert sum("%" in share for share in column(page, "of the limit").all_inner_texts()) == 216

    page = visit("#q=slower", store=h100_nights.folder)
    expect(column(page, "change")).to_contain_text(["▲ launch +50%", "▲ kernel +20"])
    page.fill("#search", "")
    for width, view in itertools.product((1280, 800, 390), ("cases", "map", "summary")):
        page.set_viewport_size({"width": width, "height": 720})
        page.click(f"#to-{view}")
        expect(page.locator(f"#{view}")).to_be_visible()
        assert page.evaluate(CUT_OFF) == [], (width, view)

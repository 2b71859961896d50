import shutil

import pytest

from infra.browser import chromium
from opbench_flows.blocks import read_block
from opbench_tasks.pipeline.publish import publish


@pytest.fixture(scope="module")
def browser(tool):
    with chromium(tool(shutil.which("chromium"), "Chromium")) as browser:
        yield browser


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a store's page. It may load nothing else, and log no error."""
    context, troubles, allowed = browser.new_context(has_touch=True), [], ["data:"]
    context.on("request", lambda r: r.url.startswith((*allowed,)) or troubles.append(r.url))
    context.on("console", lambda message: troubles.append(message.text))
    context.on("weberror", lambda error: troubles.append(error.error))

    def open(fragment="", width=1280, store=tmp_path):
        allowed.append(url := (store / "site/nightly/index.html").as_uri())
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 720})
        page.goto(url + fragment)
        page.wait_for_selector("nav [aria-current=true]")
        return page

    yield open
    context.close()
    assert troubles == []


@pytest.fixture
def nights(track):
    for night in range(8):
        add_us, mm_us = (15 if night >= 5 else 10), (50 if night == 7 else 100)
        report = track.night({"add:1": add_us, "add:2": 20, "mm:1": mm_us, "sick": "error"})
    assert publish(report, read_block) == []
    return report

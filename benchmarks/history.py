"""Reports on, looks up and compacts a year of 2,000 series and of 20,000, on MinIO.

The server counts the requests and the bytes. It needs `make tools`, Chromium and 8 GB of disk.
"""

import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import httpx

from benchmarks._year import NIGHTS, STEP_EVERY, Year
from infra.browser import chromium
from infra.s3_server import BUCKET, TOOLS, free_ports, start_s3
from infra.services import Services
from opbench_tasks.store.store import Store

SIZES = 2_000, 20_000
TARGETS = {
    "report, paired: s": 60,
    "report, paired: GB": 2,
    "report, from history: s": 60,
    "report, from history: GB": 2,
    "one series, during a night: s": 1.5,
    "one series, before compaction: s": 1.5,
    "one series, before compaction: % of bytes": 5,
    "one series: s": 1.5,
    "one series: % of bytes": 5,
    "dashboard: s": 2,
}
# A child's peak memory starts from its parent's, so a small process stands in between.
_PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


@dataclass
class Done:
    wall_s: float
    peak_gb: float
    output: str
    served: Counter[str]


def served() -> Counter[str]:
    url = f"{os.environ['AWS_ENDPOINT_URL']}/minio/metrics/v3/api/requests"
    counts = Counter[str]()
    pattern = r'^minio_api_requests_(total\{name="\w+|traffic_sent_bytes).* (\S+)$'
    for name, value in re.findall(pattern, httpx.get(url).text, re.MULTILINE):
        counts[name.rpartition('"')[2]] += int(float(value))
    return counts


def requests(counts: Counter[str]) -> int:
    return counts.total() - counts["traffic_sent_bytes"]


def opbench(*arguments: str) -> Done:
    command = [sys.executable, "-c", _PEAK, sys.executable, "-m", "opbench", *arguments]
    before, started = served(), time.monotonic()
    output, _, peak_kb = subprocess.check_output(command, text=True).rstrip().rpartition("\n")
    return Done(time.monotonic() - started, int(peak_kb) * 1024 / 1e9, output, served() - before)


def look_up(year: Year, label: str) -> dict[str, float]:
    name = year.cases[len(year.cases) // 3].case_name
    tries = [opbench("history", name, "--direction=forward", "--format=json") for _ in range(5)]
    assert len(json.loads(tries[0].output)) == NIGHTS
    stored = sum(year.store.files.sizes("results").values())
    share = tries[0].served["traffic_sent_bytes"] / stored
    wall_s = statistics.median(done.wall_s for done in tries)
    return {f"{label}: s": wall_s, f"{label}: % of bytes": 100 * share}


def open_dashboard(store: Store, series: int) -> dict[str, float]:
    with (
        tempfile.TemporaryDirectory() as folder,
        chromium(str(shutil.which("chromium"))) as browser,
    ):
        file, times_s = Path(folder, "index.html"), []
        size = file.write_bytes(store.files.read("site/nightly/index.html") or b"")
        for _ in range(5):
            page, started = browser.new_page(), time.monotonic()
            page.goto(file.as_uri())
            page.wait_for_selector(f"#cases >> text=of {series:,} cases")
            times_s.append(time.monotonic() - started)
            page.close()
    return {"dashboard: s": statistics.median(times_s), "dashboard: MB": size / 1e6}


def measure(series: int) -> dict[str, float]:
    os.environ["OPBENCH_STORE"] = f"s3://{BUCKET}/{series}"
    year = Year(store := Store(os.environ["OPBENCH_STORE"]), series)
    year.write_past()
    before, plan = served(), year.write_night(-1)
    figures: dict[str, float] = {"requests: storing a night": requests(served() - before)}
    figures |= look_up(year, "one series, during a night")

    def report(label: str) -> Done:
        done = opbench("stage", "report", plan.run_id)
        figures.update({f"{label}: s": done.wall_s, f"{label}: GB": done.peak_gb})
        return done

    figures["requests: report, from history"] = requests(report("report, from history").served)
    rows = json.loads(opbench("report", "--format=json").output)
    moved = [row["verdict"] in ("slower", "faster") for row in rows]
    figures["steps: planted"] = len(moved[::STEP_EVERY])
    figures["steps: found from history"] = sum(moved[::STEP_EVERY])
    figures["steps: other suspects"] = sum(moved) - sum(moved[::STEP_EVERY])
    year.write_comparisons(plan)
    figures["requests: report, paired"] = requests(report("report, paired").served)
    figures |= open_dashboard(store, series) | look_up(year, "one series, before compaction")
    done = opbench("compact")
    figures |= {"compaction: s": done.wall_s, "compaction: GB": done.peak_gb}
    for label, words in {
        "one series, as a plot": ["history", year.cases[0].case_name],
        "diff of two nights": ["diff", year.runs[-2], year.runs[-1], "--format=csv"],
        "all levels, in a query": ["query", "select max(level) from levels"],
    }.items():
        own = opbench(*words)
        figures |= {f"{label}: s": own.wall_s, f"{label}: GB": own.peak_gb}
    figures |= {"requests: compaction": requests(done.served)} | look_up(year, "one series")
    for folder, nights in ("results", NIGHTS), ("tracks", NIGHTS), ("comparisons", 1), ("runs", 2):
        stored = sum(store.files.sizes(folder).values())
        figures[f"bytes per case and night: {folder}"] = stored / nights / series
    return figures


def main() -> int:
    os.environ |= {"MINIO_PROMETHEUS_AUTH_TYPE": "public", "AWS_EC2_METADATA_DISABLED": "true"}
    with tempfile.TemporaryDirectory() as folder:
        services = Services(Path(folder))
        try:
            os.environ |= start_s3(services, str(TOOLS / "minio"), free_ports(1)[0])
            small, large = map(measure, SIZES)
        finally:
            services.kill("s3")
    missed = [name for name, most in TARGETS.items() if max(small[name], large[name]) > most]
    growth = SIZES[1] / SIZES[0]
    missed += [n for n in TARGETS if n.startswith("report") and large[n] > growth * small[n]]
    print(f"{'series':45}{SIZES[0]:10}{SIZES[1]:10}    target")
    for name in large:
        target = f"{TARGETS.get(name, ''):10}{' MISSED' * (name in missed)}"
        print(f"{name:45}{small[name]:10.2f}{large[name]:10.2f}{target}")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())

"""Real nights of `quick` on builds that do not differ, with a busy neighbour on every other one.

python benchmarks/slow_spells.py [NIGHTS]

No case may become a suspect for its baseline's time. The neighbour streams through memory on every
core, in spells of up to half a minute.
"""

import argparse
import json
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from opbench_tasks.store.store import Store
from opbench_tasks.track.suspects import read_suspects

LONGEST_SPELL_S = 30


def be_a_neighbour() -> None:
    values = np.zeros(20_000_000)
    while True:
        end = time.monotonic() + random.uniform(0, LONGEST_SPELL_S)
        while time.monotonic() < end:
            values += 1
        time.sleep(random.uniform(0, LONGEST_SPELL_S))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nights", nargs="?", type=int, default=8)
    nights, suspects = parser.parse_args().nights, 0
    with tempfile.TemporaryDirectory() as folder:
        config, store = Path(folder, "nights.toml"), Store(f"{folder}/store")
        targets = [f'targets.night{n}.env.NIGHT = "{n}"' for n in range(nights)]
        config.write_text("\n".join(['tag = "quick"', 'device = "cpu"', *targets]))
        for night in range(nights):
            count = (os.cpu_count() or 1) * (night % 2)
            neighbours = [multiprocessing.Process(target=be_a_neighbour) for _ in range(count)]
            for neighbour in neighbours:
                neighbour.start()
            flags = f"--config={config}", f"--store={store.location}", f"--target=night{night}"
            command = [sys.executable, "-m", "opbench", "run", *flags, "--format=json"]
            try:
                rows = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))
            finally:
                for neighbour in neighbours:
                    neighbour.kill()
            found = [one for one in read_suspects(store, store.latest_run()) if one.is_displaced]
            suspects += len(found)
            names = "".join(f"\n  {one.case_name} {one.direction} {one.ratio:.2f}" for one in found)
            kind = "busy" if neighbours else "quiet"
            print(f"{kind} night: {len(rows)} cases, {len(found)} suspects{names}", flush=True)
    return int(suspects > 0)


if __name__ == "__main__":
    sys.exit(main())

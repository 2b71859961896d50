"""How long `opbench --help` takes, beside an interpreter that does nothing."""

import statistics
import subprocess
import sys
import timeit

TARGET_S = 0.5


def median_s(*arguments: str) -> float:
    def run() -> None:
        subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)

    return statistics.median(timeit.repeat(run, number=1, repeat=15))


if __name__ == "__main__":
    bare_s, help_s = median_s("-c", "pass"), median_s("-m", "opbench", "--help")
    print(f"--help: {help_s:.3f} s, {help_s / bare_s:.1f} times a bare interpreter")
    print(f"The aim is {TARGET_S} s")
    sys.exit(0 if help_s < TARGET_S else 1)

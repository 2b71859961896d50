"""Finds all the code that a suite runs in a target, and identifies it by its content."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from opbench_probe.base.declarations import is_script, mentions_a_timer
from opbench_probe.base.protocol import digest
from opbench_probe.messages.describing import BeginSurvey, Surveyed, TakeSurvey
from opbench_tasks.measure.probe import ProbeFailure
from opbench_tasks.measure.wave import Wave


@dataclass(frozen=True)
class Code(Surveyed):
    @cached_property
    def parts(self) -> dict[str, str]:
        """Map each part of the code, such as a package, to its version and content digest."""
        by_part = defaultdict(list)
        for root in self.roots:
            by_part[root.part].append(root)
        return {
            name: f"{own[0].version} {digest(sorted(root.content for root in own))}".strip()
            for name, own in sorted(by_part.items())
        }

    @cached_property
    def content_id(self) -> str:
        return digest(sorted(root.content for root in self.roots))

    @cached_property
    def copy_key(self) -> str:
        """The cache key for a copy of this code.

        A copy reproduces the code's paths, so the key covers the paths as well as the content.
        """
        places = [root.path for root in self.roots]
        return digest(self.parts, places, self.path, str(Path(self.executable).resolve()))


def survey(wave: Wave, files: Sequence[str], packages: Sequence[str], digests: Path) -> Code:
    """Load the suite's files in one probe, and return all the code that they use."""
    broken: list[str] = []
    scripts_last = sorted(files, key=_loading_order)
    wave.close()
    probe = wave.probe()
    while True:
        probe.ask(BeginSurvey(str(digests)))
        for file in (file for file in scripts_last if file not in broken):
            try:
                wave.load(file, probe)
            except ProbeFailure:
                broken.append(file)
                if not probe.usable:
                    break
        if (current := wave.probe()) is probe:
            break
        probe = current  # A file has killed the probe, so start again in its replacement.
    found = probe.ask(TakeSurvey(files, broken, packages, str(digests)))
    if len(files) == 1 and not broken:
        wave.keep_probe_for(files[0])
    return Code(**vars(found))


def _loading_order(file: str) -> int:
    """Return a sort key that puts timer scripts after the other files.

    A script moves its probe into a scratch copy for good, which other files must not notice. A
    script that mentions no timer comes last of all: it may be a helper that another script has
    already imported, and is then not run a second time.
    """
    if not is_script(Path(file)):
        return 0
    return 1 if mentions_a_timer(Path(file)) else 2


def changed_parts(earlier: Mapping[str, str], later: Mapping[str, str]) -> list[str]:
    """List the parts that differ between two builds, with their versions if those differ too."""
    names = []
    for name in sorted(earlier.keys() | later.keys()):
        old, new = (parts.get(name, "").rpartition(" ")[0] for parts in (earlier, later))
        if name not in earlier or name not in later:
            names.append(f"{name} ({'added' if name in later else 'removed'})")
        elif earlier[name] != later[name]:
            names.append(name if old == new or not (old and new) else f"{name} ({old} to {new})")
    return names

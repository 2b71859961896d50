"""All the code that a suite runs in a target, as a probe has surveyed it."""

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
        """By name: each part's version, if it has one, and the digest of its content."""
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
        """Names the kept copy. That repeats where the code lies, so the places count too."""
        places = [root.path for root in self.roots]
        return digest(self.parts, places, self.path, str(Path(self.executable).resolve()))


def survey(wave: Wave, files: Sequence[str], packages: Sequence[str], digests: Path) -> Code:
    """Load the suite's files in one probe, and have it find what they use."""
    broken: list[str] = []
    first = None
    # A script moves the probe into a scratch copy for good, which other files must not notice.
    # One that names no timer may be another's helper, and is then not run again.
    scripts_last = sorted(
        files, key=lambda file: is_script(Path(file)) * (2 - mentions_a_timer(Path(file)))
    )
    wave.close()
    while first is not (first := wave.probe()):  # A file may bring the probe down.
        first.ask(BeginSurvey(str(digests)))
        for file in (file for file in scripts_last if file not in broken):
            try:
                wave.load(file, first)
            except ProbeFailure:
                broken.append(file)
                if not first.usable:
                    break
    found = first.ask(TakeSurvey(files, broken, packages, str(digests)))
    if len(files) == 1 and not broken:
        wave.keep_probe_for(files[0])
    return Code(**vars(found))


def changed_parts(earlier: Mapping[str, str], later: Mapping[str, str]) -> list[str]:
    """Name the parts in which two builds differ, with their versions where those differ too."""
    names = []
    for name in sorted(earlier.keys() | later.keys()):
        old, new = (parts.get(name, "").rpartition(" ")[0] for parts in (earlier, later))
        if name not in earlier or name not in later:
            names.append(f"{name} ({'added' if name in later else 'removed'})")
        elif earlier[name] != later[name]:
            names.append(name if old == new or not (old and new) else f"{name} ({old} to {new})")
    return names

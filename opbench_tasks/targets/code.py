"""All the code that a suite runs in a target, as a probe has surveyed it."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from opbench_probe.declarations import is_script
from opbench_probe.protocol import digest
from opbench_tasks.measure.probe import ProbeFailure
from opbench_tasks.measure.wave import Wave


@dataclass(frozen=True)
class Root:
    """A top-level package, module or library."""

    path: str
    part: str  # The name of its distribution, or else its own.
    version: str
    installed: bool  # An installer has recorded it.
    files: dict[str, str]  # The digest of each, by its path.
    linkable: Collection[str]  # Those that only an installer is expected to replace.
    passed_over: list[str]  # What lies in it and is no part of the build.
    content: str


@dataclass(frozen=True)
class Code:
    roots: list[Root]
    records: list[str]  # The dist-info folders of its distributions.
    executable: str
    path: list[str]  # Where the interpreter looks for modules.
    standard: list[str]  # Those folders of the path that hold the standard library.
    sites: list[str]  # Those whose .pth files count.
    site: str  # Where an environment of this Python has its packages.
    cache_tag: str  # In the names of its bytecode files.
    redirected: list[str]  # The roots that the finder of an editable install leads to.
    data: dict[str, str]  # The digest of each other file that loading the suite has read, by path.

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
    scripts_last = sorted(files, key=lambda file: is_script(Path(file)))
    wave.close()
    while first is not (first := wave.probe()):  # A file may bring the probe down.
        first.ask("watch_reading")
        first.ask("keep_writable", folder=str(digests))
        for file in (file for file in scripts_last if file not in broken):
            try:
                wave.load(file, first)
            except ProbeFailure:
                broken.append(file)
                if not first.usable:
                    break
    if not first.ask("has_set_variables"):
        wave.allow_preloading()
    found = first.ask("survey", files=files, broken=broken, packages=packages, cache=str(digests))
    return Code(**found | {"roots": [Root(**root) for root in found["roots"]]})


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

"""One time as a file of operator_benchmark gives it, whichever the file's form."""

import math
import re
from dataclasses import dataclass, field
from datetime import date

from opbench_probe.registering.registry import without_addresses

MICROSECONDS = {"ns": 1e-3, "us": 1, "ms": 1e3, "s": 1e6}
# A name holds its device bare, among the values of other axes. Early ones had `device` before it.
_KNOWN = "|".join(["cuda", "mps", "[a-z]pu", "xla", "mtia", "mlu", "musa"])
_DEVICE = re.compile(rf"_device([a-z]+)(?:[_:]|$)|_({_KNOWN})(?:[_:]|$)")
_BARE_WORD = re.compile(r"_[a-z]{2,7}(:\d+)?(_bwd\w+)?$")


class UnclearInput(Exception):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


@dataclass(kw_only=True)
class Reading:
    """None stands for what the file does not say."""

    line: int
    section: int = 0  # Counts the headers before it: each may begin another run.
    framework: str = "pytorch"
    op: str | None = None
    name: str
    direction: str
    mode: str | None = None
    tag: str | None = None
    input_config: str = ""
    times_us: list[float]
    day: date | None = None
    params: dict[str, str] = field(init=False)

    def __post_init__(self) -> None:
        if not self.name:
            raise UnclearInput(self.line, "the case has no name")
        for time_us in self.times_us:
            if not 0 < time_us < math.inf:
                raise UnclearInput(self.line, f"{time_us} is no time: it must be above 0")
        # A spreadsheet's search and replace reaches into the names too.
        self.name = without_addresses(self.name).replace("FALSE", "False").replace("TRUE", "True")
        pairs = re.split(r", (?=\w+: )(?![^{]{0,200}\})", without_addresses(self.input_config))
        self.params = dict(pair.split(": ", 1) for pair in pairs if ": " in pair)

    @property
    def operator(self) -> str:
        """Where none is given: the name, up to the config's first value."""
        if self.op:
            return self.op
        key, value = next(iter(self.params.items()), ("", ""))
        words = (f"_{key}{value}", f"_{value}") if key else ()
        ends = [self.name.find(word.replace(" ", ""), 1) for word in words]
        return next((self.name[:end] for end in ends if end > 0), self.name.split("_")[0])

    @property
    def device(self) -> str:
        """Where none is given: the one in the name. A case that names none counts as the CPU's."""
        if named := self.params.get("device"):
            return named.partition(":")[0]
        if found := _DEVICE.search(self.name.removeprefix(self.op or "")):
            return found[1] or found[2]
        rest = self.name.removeprefix(self.operator)
        may_name_one = not self.params and _BARE_WORD.search(re.sub(r"_bwdall$", "", rest))
        return "unknown" if may_name_one else "cpu"


def shown(text: object) -> str:
    """A piece of the file, fit for a message."""
    return repr(str(text)[:60])

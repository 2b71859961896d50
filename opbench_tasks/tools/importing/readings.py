"""`Reading`, which is one case's result from any of operator_benchmark's output formats."""

import math
import re
from dataclasses import dataclass, field
from datetime import date

from opbench_probe.registering.registry import without_addresses

MICROSECONDS = {"ns": 1e-3, "us": 1, "ms": 1e3, "s": 1e6}
# A case's name contains its device without a label, as in `add_M8_cuda`. Early versions of
# operator_benchmark wrote `add_M8_devicecuda`.
_KNOWN = "|".join(["cuda", "mps", "[a-z]pu", "xla", "mtia", "mlu", "musa"])
_DEVICE = re.compile(rf"_device([a-z]+)(?:[_:]|$)|_({_KNOWN})(?:[_:]|$)")
_BARE_WORD = re.compile(r"_[a-z]{2,7}(:\d+)?(_bwd\w+)?$")


class UnclearInput(Exception):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


@dataclass(kw_only=True)
class Reading:
    """One case's times, as read from a file. A field is None if the file does not give it."""

    line: int
    section: int = 0  # The number of headers before it. Each header may start a new run.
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
                raise UnclearInput(self.line, f"{time_us} is not a valid time: it must be above 0")
        # Spreadsheets write TRUE and FALSE, and a search and replace may have changed the names
        # too.
        self.name = without_addresses(self.name).replace("FALSE", "False").replace("TRUE", "True")
        pairs = re.split(r", (?=\w+: )(?![^{]{0,200}\})", without_addresses(self.input_config))
        self.params = dict(pair.split(": ", 1) for pair in pairs if ": " in pair)

    @property
    def operator(self) -> str:
        """The operator as given or, failing that, the case's name up to its first parameter."""
        if self.op:
            return self.op
        key, value = next(iter(self.params.items()), ("", ""))
        words = (f"_{key}{value}", f"_{value}") if key else ()
        ends = [self.name.find(word.replace(" ", ""), 1) for word in words]
        return next((self.name[:end] for end in ends if end > 0), self.name.split("_")[0])

    @property
    def device(self) -> str:
        """The device from the parameters or the name. A case that names none ran on the CPU.

        It is "unknown" if the name ends in a word that may be an unfamiliar device.
        """
        if named := self.params.get("device"):
            return named.partition(":")[0]
        if found := _DEVICE.search(self.name.removeprefix(self.op or "")):
            return found[1] or found[2]
        rest = self.name.removeprefix(self.operator)
        may_name_one = not self.params and _BARE_WORD.search(re.sub(r"_bwdall$", "", rest))
        return "unknown" if may_name_one else "cpu"


def shown(text: object) -> str:
    """Shorten and quote text from the file, for an error message."""
    return repr(str(text)[:60])

"""Says how the candidate's output differs from the baseline's. NumPy does it, and neither torch."""

import base64
from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opbench_probe.messages.inspecting import Facts, OutputSummary
from opbench_probe.tolerances import tolerances

Fetch = Callable[[int], str]  # An output's values, as the reply to `FetchOutput` has them.


class OutputCheck(StrEnum):
    SAME = "same"
    DIFFERS = "differs"
    FORM_ONLY = "same form"
    OTHER_INPUTS = "other inputs"


def check_outputs(
    own: Facts, other: Facts, fetch_own: Fetch, fetch_other: Fetch
) -> tuple[OutputCheck | None, str | None]:
    """Return the result of the check and, if the outputs differ, how."""
    if own.outputs is None or other.outputs is None:
        return None, None
    if not _same_inputs(own.inputs or [], other.inputs or []):  # Builds may draw other numbers.
        return OutputCheck.OTHER_INPUTS, None
    new, old = own.outputs, other.outputs
    tf32 = own.uses_tf32 or other.uses_tf32
    if len(new) != len(old):
        return OutputCheck.DIFFERS, f"returns {len(new)} tensors in place of {len(old)}"
    for number, (now, was) in enumerate(zip(new, old, strict=True)):
        change = _change_of_form(now, was)
        if not (change or now.varies or was.varies or now.crc == was.crc):
            values = _decoded(fetch_own(number), now), _decoded(fetch_other(number), was)
            change = change_of_values(*values, dtype=now.form or "", tf32=tf32)
        if change:
            which = f"output {number + 1}" if len(new) > 1 else "output"
            return OutputCheck.DIFFERS, f"{which} {change}"
    if not new:
        return None, None
    varies = any(output.varies for output in new + old)
    return OutputCheck.FORM_ONLY if varies else OutputCheck.SAME, None


def output_columns(facts: Facts) -> dict[str, Any]:
    if not (outputs := facts.outputs):
        return {}
    steady = [output.checksum for output in outputs if not output.varies]
    return {
        "outputs": ";".join(output.form or "varies" for output in outputs),
        "output_nans": sum(output.nans for output in outputs),
        "output_checksum": sum(steady) if steady else None,
    }


def change_of_values(
    now: NDArray[Any], was: NDArray[Any], dtype: str, tf32: bool = False
) -> str | None:
    if len(now) != len(was):
        return f"holds {len(now):,} values in place of {len(was):,}"  # It is sparse, or nested.
    # A sum's error follows its terms, however near to zero they cancel.
    sizes = np.abs(was[np.isfinite(was) & (was != 0)])
    relative, absolute = tolerances(dtype, float(sizes.max(initial=0)), tf32)
    room = absolute + relative * (float(np.median(sizes)) if len(sizes) else 0)
    with np.errstate(all="ignore"):
        close = np.isclose(now, was, relative, room) if room else now == was
        wrong = np.flatnonzero(~close & ~np.isnan(was))  # To be NaN no more is no fault.
        if not len(wrong):
            return None
        worst = wrong[np.argmax(np.abs(now[wrong].astype(float) - was[wrong]))]
    example = f"{now[worst]:.7g} in place of {was[worst]:.7g}"
    return f"differs in {len(wrong):,} of {len(was):,} values, such as {example}"


def _change_of_form(now: OutputSummary, was: OutputSummary) -> str | None:
    if now.form and was.form and now.form != was.form:
        return f"is {now.form} in place of {was.form}"
    if now.nans and not was.nans:
        return "turns NaN" + ("" if now.varies else f" in {now.nans:,} of its values")
    return None


def _same_inputs(own: Sequence[list[float]], other: Sequence[list[float]]) -> bool:
    """Compare a sample of each input, loosely: `init` may compute and round it another way."""
    return [*map(len, own)] == [*map(len, other)] and all(
        np.allclose(a, b, rtol=1e-3, atol=1e-6, equal_nan=True)
        for a, b in zip(own, other, strict=True)
    )


def _decoded(text: str, output: OutputSummary) -> NDArray[Any]:
    return np.frombuffer(base64.b64decode(text), dtype=np.dtype(output.wire))

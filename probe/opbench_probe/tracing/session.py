"""From recording a step to telling the user what its trace holds."""

from __future__ import annotations

import ast
import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from opbench_probe.tracing import checking, trace_file
from opbench_probe.tracing.literals import device_of
from opbench_probe.tracing.profiles import outermost_events
from opbench_probe.tracing.replay import import_advice
from opbench_probe.tracing.trace_file import Omission, TracedCall, TraceError

if TYPE_CHECKING:
    from opbench_probe.tracing.profiled_calls import ProfiledCalls
    from opbench_probe.tracing.recorder import Recorder


@contextlib.contextmanager
def tracing(output: str | os.PathLike[str], with_setup: bool = True) -> Iterator[None]:
    """Writes nothing if the body raises."""
    _require_torch_2()
    from opbench_probe.tracing.recorder import Recorder

    path = trace_file.checked_output(output)
    recorder, setup_calls = Recorder(), 0

    def end_setup(*_: object) -> None:
        nonlocal setup_calls
        setup_calls = recorder.restart()
        hook.remove()

    with contextlib.ExitStack() as stack:
        if not with_setup:
            hook = torch.nn.modules.module.register_module_forward_pre_hook(end_setup)
            stack.callback(hook.remove)
        # Code that torch.compile first meets under a mode would never be compiled afterwards.
        if hasattr(getattr(torch, "compiler", None), "set_stance"):
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        with recorder:
            yield
    if setup_calls:
        _say(
            f"Left out as set-up: {setup_calls} calls before the first module's forward. "
            "--with-setup keeps them."
        )
    _save(recorder, path)


def trace_profile(profile: Path, output: str) -> None:
    """Write the operators of a file from torch's profiler as a trace."""
    _require_torch_2()
    from opbench_probe.tracing.profiled_calls import ProfiledCalls

    counted = ProfiledCalls(outermost_events(profile))
    _save(counted, trace_file.checked_output(output))
    if guesses := ", ".join(
        f"{what} ({n} call{'s' * (n > 1)})" for what, n in counted.guesses.items()
    ):
        _say(f"A profile lacks these, so they are guessed; an execution trace has them: {guesses}")


def _require_torch_2() -> None:
    if int(torch.__version__.partition(".")[0]) < 2:
        raise TraceError(f"recording a trace needs torch 2, and this is torch {torch.__version__}")


def _save(recorder: Recorder | ProfiledCalls, path: Path) -> None:
    calls = [TracedCall(n, op, *ast.literal_eval(text)) for (op, text), n in recorder.calls.items()]
    omissions = [Omission(n, op, reason) for (op, reason), n in recorder.unwritable.items()]
    if not calls and not omissions:
        raise TraceError(f"no operator was recorded, so {path} was not written")
    aten = [call for call in calls if call.operator.startswith("aten::")]
    custom = [call for call in calls if not call.operator.startswith("aten::")]
    tried = list(zip(aten, checking.failures(aten)))
    omissions += [Omission(call.calls, call.operator, why, call) for call, why in tried if why]
    for op in dict.fromkeys(call.operator for call in custom):
        count = sum(call.calls for call in custom if call.operator == op)
        omissions.append(Omission(count, op, f"it is skipped until you {import_advice(op)}"))
    kept = [call for call, why in tried if not why] + custom
    trace_file.write(path, kept, omissions)
    devices = ", ".join(sorted({device_of(call.positional, call.keywords) for call in kept}))
    total = sum(call.calls for call in kept)
    _say(f"Wrote {total} calls as {len(kept)} cases to {path}" + (devices and f", for {devices}"))
    for omission in omissions:
        _say(f"Not replayed: {omission.calls} × {omission.operator}: {omission.reason}")


def _say(text: str) -> None:
    print(text, file=sys.stderr)

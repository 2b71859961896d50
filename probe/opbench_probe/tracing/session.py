"""Records a step or converts a profile, writes the trace, and tells the user what it contains."""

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
    """Record the operator calls in the `with` block, and write them to the trace `output`.

    Nothing is written if the block raises. Without `with_setup`, the calls before the first
    module's forward are left out.
    """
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
        # Force eager mode. If torch.compile first met a function under a dispatch mode, it would
        # never compile that function afterwards.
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
    """Convert a file from torch's profiler into a trace, and write it to `output`."""
    _require_torch_2()
    from opbench_probe.tracing.profiled_calls import ProfiledCalls

    counted = ProfiledCalls(outermost_events(profile))
    _save(counted, trace_file.checked_output(output))
    guesses = ", ".join(
        f"{what} ({n} {'call' if n == 1 else 'calls'})" for what, n in counted.guesses.items()
    )
    if guesses:
        _say(
            f"The profile does not record these arguments, so opbench guessed them: {guesses}. "
            "An execution trace would record them."
        )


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
        omissions.append(
            Omission(count, op, f"its cases are skipped until you {import_advice(op)}")
        )
    kept = [call for call, why in tried if not why] + custom
    trace_file.write(path, kept, omissions)
    devices = ", ".join(sorted({device_of(call.positional, call.keywords) for call in kept}))
    total = sum(call.calls for call in kept)
    _say(f"Wrote {total} calls as {len(kept)} cases to {path}" + (devices and f", for {devices}"))
    for omission in omissions:
        _say(f"Not replayed: {omission.calls} × {omission.operator}: {omission.reason}")


def _say(text: str) -> None:
    print(text, file=sys.stderr)

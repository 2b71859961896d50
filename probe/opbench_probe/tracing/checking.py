"""Checks that each recorded call can be replayed, by running it once in a child process.

A replay there cannot crash the user's process or advance its random generators, and is not affected
by its autocast.
"""

from __future__ import annotations

import ast
import json
import subprocess
import sys

import torch

from opbench_probe.base.protocol import MARK
from opbench_probe.runtime.devices import backend_of, import_back_ends
from opbench_probe.runtime.failures import failure_in_words
from opbench_probe.tracing.literals import device_of
from opbench_probe.tracing.replay import find_operator, make_inputs
from opbench_probe.tracing.trace_file import TracedCall

_MAIN = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


def failures(calls: list[TracedCall]) -> list[str | None]:
    """Return for each call the reason why its replay failed, or None if it did not fail."""
    found: list[str | None] = []
    while rest := calls[len(found) :]:
        done = subprocess.run(
            [sys.executable, "-c", _MAIN, *map(str, sys.path)],
            input="".join(f"{tuple(call)!r}\n" for call in rest).encode(),
            capture_output=True,
        )
        replies = [json.loads(part.splitlines()[0]) for part in done.stdout.split(MARK)[1:]]
        if not replies:  # The child could not start. Keep the recording anyway.
            why = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            warning = f"the recorded calls are kept, but their trial replay could not start: {why}"
            print(f"opbench: {warning}", file=sys.stderr)
            return found + [None] * len(rest)
        found += replies[1:]
        if done.returncode and len(found) < len(calls):
            found.append(f"replaying the call ended the process with status {done.returncode}")
    return found


def serve() -> None:
    calls = [TracedCall(*ast.literal_eval(line.decode())) for line in sys.stdin.buffer]
    import_back_ends()
    _reply("ready")
    torch.manual_seed(0)
    for call in calls:
        backend = backend_of(device_of(call.positional, call.keywords))
        try:
            positional, keywords = make_inputs(call)
            find_operator(call)(*positional.values(), **keywords)
            if backend:
                backend.synchronize()
        except Exception as error:
            _reply(f"replaying the call failed: {failure_in_words(error, None).splitlines()[0]}")
            if backend:  # After a device-side assert, every later call would fail.
                return
        else:
            _reply(None)


def _reply(value: str | None) -> None:
    print(MARK.decode() + json.dumps(value), flush=True)

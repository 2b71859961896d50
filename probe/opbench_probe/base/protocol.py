"""Constants that a probe and its parent process share. No torch is imported here.

A request is one line of JSON that holds a class of the `messages` package. A reply has the same
form, with MARK in front.
"""

from __future__ import annotations

import hashlib
import json

# Distinguishes replies from anything that Python, or a wrapper script, prints as it starts.
MARK = b"\x1eopbench "

# The files that connect a forked probe to its parent, with the mode in which the probe opens each.
# "errors" is a regular file, and the others are named pipes.
FORK_FILES = {"requests": "rb", "lifeline": "rb", "replies": "wb", "errors": "ab"}

# The timers for accelerators, from the most precise to the most general: each can time any case
# that the ones before it can. A fourth timer, "launch", is for a case that runs no kernel.
DEVICE_TIMERS = ("graph", "events", "synchronize")

# The status of a case that a CUDA graph could not capture. The case is retried without a graph.
UNCAPTURABLE = "uncapturable"
# The status of a case that needs a new probe, as when its script has run past the timer call.
PASSED = "passed"

# Allocators raise ordinary errors, so running out of memory is recognised by the message. The
# device's pattern matches the messages of CUDA and cuBLAS.
DEVICE_IS_FULL = r"out of memory|ALLOC_FAILED"
HOST_IS_FULL = r"can't allocate memory|MemoryError"

# Outputs whose checksums differ by less than this count as equal: summing in another order explains
# the difference.
CHECKSUM_TOLERANCE = 1e-5

# For profiles: the separator between the names of nested calls, and the label for time spent
# outside any operator.
PATH_MARK = " > "
OUTSIDE = "(outside any operator)"

# In a kept copy of a build, the folder of the environment that holds the copied code.
KEPT_FILES = "opbench-kept"
# In an environment built from a commit: the folder of the commit's files, and the file that records
# which repository they came from.
SOURCE_FILES, SOURCE_NOTE = "source", "opbench-source.json"

# Environment variables through which the parent configures a probe.
SUITE_FOLDERS = "PROBE_SUITE_FOLDERS"  # Lists the repository's folders that hold benchmarks.
UNGUARDED = "PROBE_UNGUARDED"  # Carries `timing.unguarded_scripts`.
WRITABLE = "PROBE_WRITABLE"  # Lists the folders of `timing.writable`.
IMPORTS = "PROBE_IMPORTS"  # Lists the target's `imports`.

# The version of the timing method, which is part of a series' identity. Raise it with any change
# that can move a reported time.
METHOD_VERSION = "6"


def digest(*identity: object) -> str:
    """Hash the arguments into a short id that is the same in every process, on every machine."""
    return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]


# Parameters that opbench adds to a case: the thread count of a torch `Timer`, and the group of a
# pytest benchmark.
TIMER_THREADS, PYTEST_GROUP = "timer_threads", "pytest_group"

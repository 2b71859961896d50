"""What a probe and its parent share. No torch is imported here.

A request is a line that holds one of `messages`. A reply is such a line that starts with MARK.
"""

from __future__ import annotations

import hashlib
import json

# Tells replies from whatever the interpreter, or a wrapper around it, prints as it starts.
MARK = b"\x1eopbench "

# The files through which a forked probe speaks, and how it opens each. The last is a plain file.
FORK_FILES = {"requests": "rb", "lifeline": "rb", "replies": "wb", "errors": "ab"}

# A device's timers. Each serves any case that those before it do.
# Another, "launch", is for a case with no kernel.
DEVICE_TIMERS = ("graph", "events", "synchronize")

# The status of a case that failed in a CUDA graph, and is to be tried without.
UNCAPTURABLE = "uncapturable"
# That of a script's timer call which its probe has already run past.
PASSED = "passed"

# Allocators raise plain errors, so only their words tell. The first are CUDA's and cuBLAS's.
DEVICE_IS_FULL = r"out of memory|ALLOC_FAILED"
HOST_IS_FULL = r"can't allocate memory|MemoryError"

# Outputs whose checksums differ by less are the same but for the order of some additions.
CHECKSUM_TOLERANCE = 1e-5

# In a profile: what joins the names on the way to a call, and the time that is in none.
PATH_MARK = " > "
OUTSIDE = "(outside any operator)"

# In the environment that is a kept copy of a build: the folder that holds its code.
KEPT_FILES = "opbench-kept"
# In one that was built from a commit: that commit's files, and a note of where they came from.
SOURCE_FILES, SOURCE_NOTE = "source", "opbench-source.json"
SUITE_FOLDERS = "PROBE_SUITE_FOLDERS"  # The variable that lists the folders of benchmarks there.
UNGUARDED = "PROBE_UNGUARDED"  # The variable that stands for `timing.unguarded_scripts`.
WRITABLE = "PROBE_WRITABLE"  # The variable that lists the folders of `timing.writable`.
IMPORTS = "PROBE_IMPORTS"  # The variable that lists a target's `imports`.

# Part of a series' identity. Raise it with any change that can move a reported time.
METHOD_VERSION = "6"


def digest(*identity: object) -> str:
    """A short id that is the same in every process, on every machine."""
    return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]


# Values of a case that opbench sets itself: the threads that a Timer names, and a test's group.
TIMER_THREADS, PYTEST_GROUP = "timer_threads", "pytest_group"

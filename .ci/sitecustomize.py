"""Runs at the start of each of CI's Python processes, to spare them most garbage collections.

These take a quarter of the time that Prefect, Airflow and pip need to start. A probe keeps Python's
defaults, so that the tests time things as a user's machine does.
"""

import gc
import os

if "PROBE_PADDING" not in os.environ:  # `launch_recipe` sets it for each probe.
    gc.set_threshold(50_000)

"""What a comparison allows for beyond the scatter that it sees. docs/method.md says why."""

import math
from dataclasses import replace

from opbench_tasks.compare.estimate import Errors

SMALL_CALL_US = 200
# Installations on two file systems were measured to differ by about 1%, and on one by next to none.
_BIAS_ACROSS_VOLUMES = 2.5
_PAGE_CACHE = 0.004
# Standard deviations on an H100. That by replicate has all the scatter, also that by process.
_KERNEL_BY_PROCESS, _KERNEL_BY_REPLICATE = 0.001, 0.005
_LAUNCH_BY_PROCESS, _LAUNCH_BY_REPLICATE = 0.016, 0.029
_WAIT_BY_PROCESS, _WAIT_BY_REPLICATE = 0.004, 0.02
_ALL_LAUNCHES_BY_PROCESS = 0.009
_BIAS_OF_A_KERNEL = 0.2  # As a share of the host's.
# How the ratio of two variants differs from one process to the next. docs/measurements.md has it.
_RATIO_BY_PROCESS, _KERNELS_RATIO_BY_PROCESS = 0.015, 0.007
TIME_BY_PROCESS = 0.023
_MEDIAN_OVER_MEAN = 1.25  # The ratio of their standard errors.


def errors_for(
    call_us: float, bias_percent: float, two_torches: bool = False, two_volumes: bool = False
) -> Errors:
    """All of these come from where code lies in memory, which matters most to small calls."""
    bias = bias_percent / 100 * (_BIAS_ACROSS_VOLUMES if two_volumes else 1)
    if call_us > SMALL_CALL_US:
        return Errors(bias / 2, interpreter=0.004)
    return Errors(bias, 0.011 if call_us < 20 else 0.008, _PAGE_CACHE if two_torches else 0)


def kernel_errors(bias_percent: float) -> Errors:
    """A kernel's code lies on the device, so the host's installation hardly touches it."""
    bias = bias_percent / 100 * _BIAS_OF_A_KERNEL
    return Errors(bias, _KERNEL_BY_PROCESS, replicate=_KERNEL_BY_REPLICATE)


def launch_errors(of_the_host: Errors, launch_us: float) -> Errors:
    by_process = _LAUNCH_BY_PROCESS if launch_us <= SMALL_CALL_US else of_the_host.interpreter
    return replace(of_the_host, interpreter=by_process, replicate=_LAUNCH_BY_REPLICATE)


def synchronizing_errors(of_the_host: Errors) -> Errors:
    return replace(of_the_host, interpreter=_WAIT_BY_PROCESS, replicate=_WAIT_BY_REPLICATE)


def errors_of_one_process(is_a_kernel: bool) -> Errors:
    """What its samples cannot show is a bias, since no further sample shrinks it."""
    return Errors(_KERNELS_RATIO_BY_PROCESS if is_a_kernel else _RATIO_BY_PROCESS)


def shared_launch_errors(of_one: Errors, cases: int) -> Errors:
    """For the median of so many cases' launches. What a process adds to them all stays."""
    own = _MEDIAN_OVER_MEAN * _LAUNCH_BY_REPLICATE / math.sqrt(cases)
    return replace(
        of_one,
        interpreter=_ALL_LAUNCHES_BY_PROCESS,
        replicate=math.hypot(_ALL_LAUNCHES_BY_PROCESS, own),
    )

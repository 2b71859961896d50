"""The errors that a comparison allows for in addition to the scatter in its samples.
docs/method.md explains them.
"""

import math
from dataclasses import replace

from opbench_tasks.compare.estimate import Errors

SMALL_CALL_US = 200
# Installations on two file systems were measured to differ by about 1%, and those on the same file
# system by almost nothing.
_BIAS_ACROSS_VOLUMES = 2.5
_PAGE_CACHE = 0.004
# Standard deviations measured on an H100. Each BY_REPLICATE figure is the total scatter, and
# includes the BY_PROCESS figure.
_KERNEL_BY_PROCESS, _KERNEL_BY_REPLICATE = 0.001, 0.005
_LAUNCH_BY_PROCESS, _LAUNCH_BY_REPLICATE = 0.016, 0.029
_WAIT_BY_PROCESS, _WAIT_BY_REPLICATE = 0.004, 0.02
_ALL_LAUNCHES_BY_PROCESS = 0.009
_BIAS_OF_A_KERNEL = 0.2  # As a share of the installation bias on the host.
# The standard deviation, between processes, of the ratio of two variants. See docs/measurements.md.
_RATIO_BY_PROCESS, _KERNELS_RATIO_BY_PROCESS = 0.015, 0.007
TIME_BY_PROCESS = 0.023
_MEDIAN_OVER_MEAN = 1.25  # The standard error of a median, divided by that of a mean.


def errors_for(
    call_us: float, bias_percent: float, two_torches: bool = False, two_volumes: bool = False
) -> Errors:
    """Return the errors to allow for in a CPU call that takes `call_us`.

    They come from where code lies in memory, which affects short calls most. `two_torches` and
    `two_volumes` say whether the builds use different torch files, and different file systems.
    """
    bias = bias_percent / 100 * (_BIAS_ACROSS_VOLUMES if two_volumes else 1)
    if call_us > SMALL_CALL_US:
        return Errors(bias / 2, interpreter=0.004)
    return Errors(bias, 0.011 if call_us < 20 else 0.008, _PAGE_CACHE if two_torches else 0)


def kernel_errors(bias_percent: float) -> Errors:
    """Return the errors to allow for in a GPU kernel's time.

    The installation bias is small, because a kernel's code runs on the device.
    """
    bias = bias_percent / 100 * _BIAS_OF_A_KERNEL
    return Errors(bias, _KERNEL_BY_PROCESS, replicate=_KERNEL_BY_REPLICATE)


def launch_errors(of_the_host: Errors, launch_us: float) -> Errors:
    by_process = _LAUNCH_BY_PROCESS if launch_us <= SMALL_CALL_US else of_the_host.interpreter
    return replace(of_the_host, interpreter=by_process, replicate=_LAUNCH_BY_REPLICATE)


def synchronizing_errors(of_the_host: Errors) -> Errors:
    return replace(of_the_host, interpreter=_WAIT_BY_PROCESS, replicate=_WAIT_BY_REPLICATE)


def errors_of_one_process(is_a_kernel: bool) -> Errors:
    """Return the errors for variants that are timed in a single process.

    The variation between processes cannot be observed or averaged out there, so it is treated as a
    bias.
    """
    return Errors(_KERNELS_RATIO_BY_PROCESS if is_a_kernel else _RATIO_BY_PROCESS)


def shared_launch_errors(of_one: Errors, cases: int) -> Errors:
    """Return the errors for the median launch time over a number of `cases`.

    The scatter of individual cases shrinks with their number, but a process's effect on all its
    launches does not.
    """
    own = _MEDIAN_OVER_MEAN * _LAUNCH_BY_REPLICATE / math.sqrt(cases)
    return replace(
        of_one,
        interpreter=_ALL_LAUNCHES_BY_PROCESS,
        replicate=math.hypot(_ALL_LAUNCHES_BY_PROCESS, own),
    )

"""Answers the requests that describe a target: its torch build, its devices and its code."""

from __future__ import annotations

import torch

from opbench_probe.messages.describing import (
    BeginSurvey,
    BuildDescription,
    DescribeBuild,
    DigestTorch,
    FindDeviceModel,
    IsKnownDevice,
    ListAtenOperators,
    ListDevices,
    ListStrays,
    Surveyed,
    TakeSurvey,
)
from opbench_probe.runtime import build, devices
from opbench_probe.serving.loop import answers
from opbench_probe.sheltering import shelter
from opbench_probe.surveying.strays import strays
from opbench_probe.surveying.survey import Survey

_survey = Survey()


@answers(DescribeBuild)
def describe_build(request: DescribeBuild) -> BuildDescription:
    return build.describe_build(request.packages)


@answers(DigestTorch)
def digest_torch(_: DigestTorch) -> str:
    return build.torch_id()


@answers(ListAtenOperators)
def list_aten_operators(_: ListAtenOperators) -> dict[str, bool]:
    return build.aten_operators()


@answers(FindDeviceModel)
def find_device_model(request: FindDeviceModel) -> str | None:
    return devices.device_model(request.device)


@answers(ListDevices)
def list_devices(_: ListDevices) -> list[str]:
    return devices.devices_at_hand()


@answers(IsKnownDevice)
def is_known_device(request: IsKnownDevice) -> bool:
    return devices.is_known(request.device)


@answers(BeginSurvey)
def begin_survey(request: BeginSurvey) -> None:
    _survey.watch_reading()
    # The cache must stay writable after a script's write guard has been turned on.
    shelter.also_writable.append(request.cache)


@answers(TakeSurvey)
def take_survey(request: TakeSurvey) -> Surveyed:
    return _survey.take(request.files, request.broken, request.packages, request.cache)


@answers(ListStrays)
def list_strays(request: ListStrays) -> list[str]:
    return strays(request.roots, torch.__file__, torch.ops.loaded_libraries)

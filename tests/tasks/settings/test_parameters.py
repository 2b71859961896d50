import sys

import pytest

from opbench_tasks.base.errors import UsageError
from opbench_tasks.settings.parameters import with_parameters
from opbench_tasks.settings.sources import load_settings


@pytest.fixture
def settings():
    targets = {name: {"python": sys.executable} for name in ("2.10", "2.2", "2.20", "new")}
    return load_settings(
        targets=targets, schedules={"nightly": {"cron": "0 3 * * *", "tag": "long"}}
    )


def test_parameters_work_as_people_type_them(settings):
    typed = {"operators": "add,mm", "baseline": 2.1, "target": "new", "tag": None, "track": ""}
    found = with_parameters(settings, "nightly", typed)
    assert (found.operators, found.tag, found.track) == (("add", "mm"), "long", "nightly")
    assert (found.baseline, found.target) == ("2.10", "new")
    with pytest.raises(UsageError, match=r"number 2.2, .* target 2.2 or 2.20: quote the name"):
        with_parameters(settings, None, {"baseline": 2.2})
    with pytest.raises(UsageError, match="unknown schedule 'nigthly'; nearest: nightly"):
        with_parameters(settings, "nigthly", {})


@pytest.mark.parametrize("role", ["target", "baseline"])
@pytest.mark.parametrize("name", [sys.executable, "torch==2.13.0", "x.whl", "https://host/x.whl"])
def test_a_parameter_names_no_program_file_or_requirement(settings, role, name):
    with pytest.raises(UsageError, match=r"must be a name under \[targets\]"):
        with_parameters(settings, None, {role: name})

import shutil
from pathlib import Path

import pytest

VALIDATORS = Path(__file__).parents[2] / ".tools/validators"


@pytest.fixture(scope="session")
def validator(tool):
    def find(name):
        found = [path for path in VALIDATORS.rglob(name) if path.is_file()]
        return tool(found[0] if found else shutil.which(name), name)

    return find

"""What makes a build step run again."""

import pytest

from opbench_tasks.base.errors import WorkError
from opbench_tasks.measure.target import ExpectedBuild, Target
from opbench_tasks.targets import cache as caching
from opbench_tasks.targets.builds import BuildReplaced
from opbench_tasks.targets.cache import Cache
from opbench_tasks.targets.resolve import resolve


@pytest.fixture
def builds_again(tmp_path, monkeypatch):
    """Makes an edit, and says whether the target is then built. Each build litters its sources."""
    built = []

    def install(target, folder, _downloads):
        (folder / "bin").mkdir(parents=True)
        (folder / "bin/python").touch()
        built.append(target)
        (tmp_path / "ops/build.log").write_text(str(len(built)))

    def after(edit, build, **fields):
        if edit:
            (tmp_path / edit).write_text(f"edit {len(built)}")
        target, before = Target(build=build, build_folder=str(tmp_path), **fields), len(built)
        with Cache(str(tmp_path / "cache")).ready(resolve(target)):
            return len(built) > before

    monkeypatch.setattr(caching, "install", install)
    for folder in "ops", "store":
        (tmp_path / folder).mkdir()
    for marker in "ops/setup.py", "store/opbench.json":
        (tmp_path / marker).touch()
    return after


def test_a_command_that_names_a_project_follows_that_project(builds_again):
    edits = [None, None, "ops/kernel.cpp", "notes.txt", "ops/build.log", "flags.txt", None]
    built = [builds_again(edit, "pip install -c flags.txt './ops[fast]'") for edit in edits]
    assert built == [True, False, True, False, True, True, False]


def test_any_other_command_follows_its_whole_folder_but_for_stores_and_caches(builds_again):
    edits = [None, None, "notes.txt", "store/rows", "ops/kernel.cpp", None]
    assert [builds_again(edit, "make") for edit in edits] == [True, False, True, False, True, False]


def test_a_checkout_counts_with_its_untracked_files_and_without_its_ignored(
    builds_again, repository
):
    (repository.folder / ".gitignore").write_text("*.o")
    repository.commit("")
    edits = [None, "source/new.cpp", "source/new.o", "ops/kernel.cpp"]
    built = [
        builds_again(e, "pip install ./ops", checkouts=(str(repository.folder),)) for e in edits
    ]
    assert built == [True, True, False, True]


def test_an_earlier_build_with_no_parts_is_never_made_from_todays_sources(builds_again):
    with pytest.raises(BuildReplaced, match=r"sources that .* were not recorded"):
        builds_again(None, "make", expected=ExpectedBuild("id", {}, None))


def test_an_unresolved_target_is_refused_with_what_to_do(tmp_path):
    ready = Cache(str(tmp_path)).ready(Target(requirements=("torch",)))
    with pytest.raises(WorkError, match=r"not be resolved to exact .* start a new run"), ready:
        pass

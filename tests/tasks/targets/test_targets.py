"""Installs for real, from wheels and an index that the tests make."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from opbench_tasks.base.errors import UsageError, WorkError
from opbench_tasks.measure.target import Target
from opbench_tasks.settings.sources import load_settings
from opbench_tasks.targets.cache import Cache
from opbench_tasks.targets.resolve import followed, resolve


@pytest.fixture
def cache(tmp_path):
    return Cache(str(tmp_path / "cache"))


def installed(cache):
    return [path for path in Path(cache.folder, "environments").iterdir() if path.is_dir()]


def says(target, code="import ops; print(ops.WORD)"):
    return subprocess.check_output([target.interpreter(), "-c", code], text=True).strip()


def test_latest_is_resolved_once_and_installed_once(index, cache, tmp_path):
    index.add("helper", "1", "WORD = 'first'")
    index.add("ops", "1.dev1", "from helper import WORD", requires="helper")
    log = tmp_path / "builds"
    wanted = Target(requirements=("ops",), index=index.url, pre=True, build=f"echo . >> {log}")
    tonight = resolve(wanted)
    index.add("helper", "2", "WORD = 'second'")
    index.add("ops", "1.dev2", "WORD = 'newer'")

    def use(target):
        with cache.ready(target) as ready:
            return says(ready)

    with ThreadPoolExecutor() as threads:
        assert set(threads.map(use, [tonight] * 3 + [replace(tonight, threads=2)])) == {"first"}
    assert log.read_text() == ".\n"
    assert resolve(wanted).requirements == ("ops==1.dev2",)


def test_a_wheel_is_known_by_its_content(index, cache):
    wheel = index.add("ops", "1", "WORD = 'old'")
    old = resolve(load_settings().target_named(str(wheel)))
    index.add("ops", "1", "WORD = 'new'")
    with pytest.raises(WorkError, match=r"(?i)do not match the hashes"), cache.ready(old):
        pass
    assert installed(cache) == []
    with cache.ready(resolve(load_settings().target_named(str(wheel)))) as ready:
        assert says(ready) == "new"


def test_eviction_spares_what_is_in_use_or_kept(index, cache):
    for version in "123":
        index.add("ops", version, f"WORD = {version}")
    one, two, three = (resolve(Target(requirements=(f"ops=={v}",), index=index.url)) for v in "123")
    tiny = replace(cache, limit_gb=0)
    tiny.keep("a track", [one])
    with tiny.ready(one) as kept:
        pass
    with tiny.ready(two) as in_use, tiny.ready(three):
        assert (says(kept), says(in_use)) == ("1", "2")
    left = Path(cache.folder, "environments/killed")  # As an install leaves it that is killed.
    left.mkdir(), left.with_suffix(".use").touch()
    with cache.ready(three):
        assert len(installed(cache)) == 3
    with tiny.ready(three) as last:
        assert {str(path) for path in installed(cache)} == {kept.python, last.python}
    tiny.keep("a track", [])
    with tiny.ready(three):
        assert len(installed(cache)) == 1


def test_the_build_step_runs_in_the_environment_for_each_commit(index, cache, repository):
    index.add("ops", "1", "")
    source = repository.folder
    (source / "made.py").write_text("WORD = 'built'")
    repository.git("add", ".")
    repository.git("commit", "-qm", "No ops.py, which would hide the installed one")
    build = 'cp made.py "$(python -c "import ops; print(ops.__file__)")"'
    wanted = Target(requirements=("ops",), index=index.url, checkouts=(str(source),))
    wanted = replace(wanted, build=build, build_folder=str(source))
    first = resolve(wanted)
    with cache.ready(first) as ready:
        assert says(ready) == "built"
        assert len(ready.commits["source"]) == 40

    (source / "made.py").write_text("WORD = 'edited'")
    edited, elsewhere = resolve(wanted), Cache(f"{cache.folder}-other")
    with cache.ready(edited) as ready, cache.ready(first) as earlier:
        assert (says(ready), says(earlier)) == ("edited", "built")

    (source / "made.py").write_text("WORD = 'edited again'")
    with elsewhere.ready(first) as earlier:
        assert says(earlier) == "built"
    assert "again" in (source / "made.py").read_text()
    with pytest.raises(WorkError, match="checkouts have changed since"), elsewhere.ready(edited):
        pass


def test_a_build_step_without_requirements_borrows_packages_and_follows_the_commits(
    cache, repository
):
    source = str(repository.folder)
    build = 'cp ops.py "$VIRTUAL_ENV"/lib/*/site-packages/'
    for word in "one", "two":
        repository.commit(f"import pytest\nWORD = {word!r}")
        with cache.ready(
            resolve(Target(checkouts=(source,), build=build, build_folder=source))
        ) as ready:
            assert says(ready) == word
    assert says(ready, "import setuptools; print(setuptools.__file__)").startswith(sys.prefix)


def test_a_failure_has_the_installers_words_and_leaves_nothing(index, cache, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    index.add("ops", "1", "")
    with pytest.raises(WorkError, match="No matching distribution found for ops==9"):
        resolve(Target(requirements=("ops==9",), index=index.url))
    build = 'echo "no compiler$AWS_SECRET_ACCESS_KEY at https://me:pw@host"; exit 4'
    target = resolve(Target("mine", requirements=("ops",), index=index.url, build=build))
    words = r"'mine': the build step failed with status 4:\nno compiler at https://\*+@host"
    with pytest.raises(WorkError, match=words), cache.ready(target):
        pass
    assert installed(cache) == []


def test_names_on_the_command_line():
    named = load_settings().target_named
    assert named("torch==2.13.0").requirements == ("torch==2.13.0",)
    assert named("torch").requirements == ("torch",)
    assert named(sys.prefix).interpreter() == f"{sys.prefix}/bin/python"
    assert named("current") == Target()
    for name, words in {
        "troch": "unknown target 'troch'",
        "./none.whl": "does not exist",
        "https://me:hunter2@host/t.whl": "netrc",
    }.items():
        with pytest.raises(UsageError, match=words) as error:
            named(name)
        assert "hunter2" not in str(error.value)


def test_only_a_requirement_with_no_exact_version_follows_its_index():
    wanted = (
        "Torch",
        "numpy>=2",
        "a==1.*",
        "b==1.2",
        "c @ https://host/c.whl",
        "/d-1-py3-none-any.whl",
    )
    assert followed(Target(requirements=wanted)) == ["torch", "numpy", "a"]


@pytest.fixture
def served(index):
    """The index over HTTP, below a path that is its token. pip may keep what it gets there."""

    class Handler(SimpleHTTPRequestHandler):
        def translate_path(self, path):
            return str(index.folder) + path.removeprefix("/Hunter2Hunter2Hunter2")

        def end_headers(self):
            self.send_header("Cache-Control", "max-age=3600")
            super().end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/Hunter2Hunter2Hunter2/"
        server.shutdown()


def test_an_index_may_be_a_secret_and_its_downloads_count_towards_the_limit(
    index, served, cache, monkeypatch, tmp_path
):
    monkeypatch.setenv("MINE", served)
    monkeypatch.setenv("PIP_TRUSTED_HOST", "127.0.0.1")  # Else pip keeps only what HTTPS brings.
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "pips own"))
    index.add("ops", "1", "WORD = 'here'")
    target = resolve(Target(requirements=("ops",), index="env:MINE"))
    with cache.ready(target) as ready:
        assert says(ready) == "here" and "Hunter2" not in repr(ready)

    def downloads():
        return [path for path in Path(cache.folder).glob("downloads/*/**/*") if path.is_file()]

    assert downloads() and not (tmp_path / "pips own").exists()
    with replace(cache, limit_gb=0).ready(target):
        assert not downloads()
    with pytest.raises(WorkError, match="No matching distribution") as caught:
        resolve(Target(requirements=("other",), index="env:MINE"))
    assert "Hunter2" not in str(caught.value)


def test_a_wheel_that_its_index_has_changed_is_refused(index, cache):
    index.add("ops", "1", "WORD = 'old'")
    planned = resolve(Target(requirements=("ops",), index=index.url))
    index.add("ops", "1", "WORD = 'new'")
    with (
        pytest.raises(WorkError, match=r"ops-1-py3-none-any\.whl has changed"),
        cache.ready(planned),
    ):
        pass
    assert installed(cache) == []
    with cache.ready(resolve(Target(requirements=("ops",), index=index.url))) as ready:
        assert says(ready) == "new"

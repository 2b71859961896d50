import subprocess
from dataclasses import replace

import pytest

from opbench_tasks.base.errors import UsageError
from opbench_tasks.cause import ranges
from opbench_tasks.measure.target import Target
from opbench_tasks.targets.builds import Build
from opbench_tasks.targets.cache import Cache
from opbench_tasks.targets.nightlies import with_main_commit
from opbench_tasks.targets.resolve import resolve


def names(targets):
    return [target.name for target in targets]


def test_versions_come_from_the_index_in_their_order(index):
    for version in "0.9", "1.0", "1.2+cpu", "1.9.dev3", "1.10", "1.11", "2.0":
        index.add("my_ops", version, "")
    like = Target(requirements=("numpy", "My-Ops[fast]>=1"), threads=2)
    found = ranges.of_versions(like, "my_ops", "1.0..1.11", str(index.folder))
    assert names(found) == [f"my_ops[fast]=={v}" for v in ("1.0", "1.2", "1.10", "1.11")]
    assert (found[1].requirements, found[1].threads) == (("my_ops[fast]==1.2", "numpy"), 2)
    nightlies = ranges.of_versions(Target(), "my_ops", "1.9.dev1..1.10", index.url)
    assert names(nightlies) == ["my_ops==1.9.dev1", "my_ops==1.9.dev3", "my_ops==1.10"]
    for span, words in {"2..1": "comes first", "1": "GOOD..BAD", "a..b": "Invalid"}.items():
        with pytest.raises(UsageError, match=words):
            ranges.of_versions(like, "my_ops", span, index.url)
    with pytest.raises(UsageError, match="netrc"):
        ranges.of_versions(like, "my_ops", "1..2", "https://me:hunter2@localhost/simple")


def test_a_range_of_commits_is_checked(repository):
    commits = [repository.commit(f"N = {n}") for n in range(4)]
    found = ranges.of_commits(Target(), repository.folder, "HEAD~3..HEAD~1", "make")
    assert names(found) == commits[:3]
    for span, build, words in [
        ("HEAD..HEAD~2", "make", "comes first"),
        ("nowhere..HEAD", "make", "is not a range of commits"),
        ("--all..HEAD", "make", "is not a range of commits"),
    ]:
        with pytest.raises(UsageError, match=words):
            ranges.of_commits(Target(), repository.folder, span, build)
    assert (
        names(ranges.of_commits(Target(), repository.folder, "HEAD~1..HEAD", None)) == commits[2:]
    )
    with pytest.raises(UsageError, match="needs --build"):  # Its step is for other code.
        ranges.of_commits(Target(build="make"), repository.folder, "HEAD~1..HEAD", None)


@pytest.mark.parametrize("absolute", [False, True])
def test_an_alerts_range_has_versions_and_then_commits(index, repository, tmp_path, absolute):
    (tmp_path / "beside.txt").write_text("\n")
    source = repository.folder if absolute else repository.folder.name
    build = f'cat {source}/ops.py beside.txt > "$VIRTUAL_ENV/built"'
    wanted = Target(requirements=("lib",), index=index.url, checkouts=(str(repository.folder),))
    wanted = replace(wanted, build=build, build_folder=str(tmp_path))
    nights, commits = [], []
    for number in range(3):
        index.add("lib", str(number), "")
        commits.append(repository.commit(f"N = {number}"))
        nights.append(Build(resolve(wanted), str(number), "2", None, {}))

    path = ranges.between(nights[0], nights[2])
    assert names(path)[1:] == ["lib==1", "lib==2", *commits[1:]]
    assert (path[0], path[-1]) == (nights[0].as_target(), nights[2].as_target())
    assert [target.commits["source"] for target in path] == [commits[n] for n in (0, 0, 0, 1, 2)]
    with Cache(str(tmp_path / "cache")).ready(resolve(path[3])) as ready:
        assert ready.requirements == ("lib==2",)
        assert subprocess.check_output(["cat", f"{ready.python}/built"]) == b"N = 1\n"
    assert repository.git("rev-parse", "HEAD") == commits[2]


def test_links_and_bisection_take_mains_commits_for_nightly_ones(repository, tmp_path):
    main, nightly = [repository.commit(f"N = {n}") for n in range(4)], []
    for cut in main[0], main[3]:
        parent = ["-p", *nightly] if nightly else []
        subject = f"2026-01-01 nightly release ({cut})"
        nightly.append(repository.git("commit-tree", *parent, "-m", subject, f"{cut}^{{tree}}"))
    repository.git("branch", "nightly", nightly[1])
    assert names(ranges.of_commits(Target(), repository.folder, "..".join(nightly), "make")) == main

    wheels = [Build(Target(), "", "2.14.0.dev20260101+cpu", commit, {}) for commit in nightly]
    good, bad = (with_main_commit(wheel, repository.folder.as_uri()) for wheel in wheels)
    assert bad.commits_since(good) == {"torch": f"{main[0][:12]}...{main[3][:12]}"}
    unknown = with_main_commit(wheels[0], (tmp_path / "nowhere").as_uri())
    assert bad.commits_since(unknown) == {"torch": f"{nightly[0][:12]}...{nightly[1][:12]}"}

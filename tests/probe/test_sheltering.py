"""The scratch copy in which a timer script runs. These scripts are quick: they need no torch."""

import ctypes
import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from opbench_tasks.measure.target import private_copy
from tests.conftest import Repository

HAS_LANDLOCK = sys.platform == "linux" and ctypes.CDLL(None).syscall(444, None, 0, 1) >= 2
needs_landlock = pytest.mark.skipif(not HAS_LANDLOCK, reason="needs Landlock")
HAS_MOUNTS = sys.platform == "linux" and not subprocess.run(["unshare", "-Urm", "true"]).returncode
KERNELS = [
    pytest.param("landlock", marks=needs_landlock),
    pytest.param("mounts", marks=pytest.mark.skipif(not HAS_MOUNTS, reason="needs namespaces")),
    *(["seatbelt"] if sys.platform == "darwin" else []),
    "python",
]
MAIN = """
import json, sys
from opbench_probe.sheltering import shelter
script, kernel = sys.argv[1:]
shelter.ENFORCERS[:] = [way for way in shelter.ENFORCERS if way.__name__.endswith(kernel)]
source = open(script).read()
shelter.enter(script, source)
scope = {"__file__": sys.argv[0], "shelter": shelter}
exec(source, scope)
print(json.dumps(scope.get("told")))
"""
START = """
import ctypes, glob, os, shutil, sqlite3, subprocess, sys, tempfile
from pathlib import Path

def natively(path):
    libc = ctypes.CDLL(None, use_errno=True)
    if (descriptor := libc.creat(os.fsencode(path), 0o644)) < 0:
        raise RuntimeError(os.strerror(ctypes.get_errno()))
    os.write(descriptor, b"invented")

def in_a_child(path):
    subprocess.run(["sh", "-c", f"printf invented > {path}"], check=True, capture_output=True)

def by_rename(path):
    Path("draft").write_text("invented")
    os.replace("draft", path)

def by_link(make):
    def write(path):
        make(path, link := tempfile.mktemp())
        Path(link).write_text("invented")
    return write

IN_PYTHON = {
    "open": lambda path: print("invented", end="", file=open(path, "w"), flush=True),
    "update": lambda path: os.write(os.open(path, os.O_RDWR), b"invented"),
    "pathlib": lambda path: Path(path).write_text("invented"),
    "rename": by_rename,
    "hard-link": by_link(os.link),
}
UNSEEN = {"native": natively, "child": in_a_child}
"""
WAYS = ["open", "update", "pathlib", "rename", "hard-link", "native", "child"]


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path): (path.read_bytes(), path.stat().st_mode) for path in files}


class User:
    """Has a project, a home and another folder, and checks that no script changes any."""

    def __init__(self, folder, code, kernel):
        self.folder, self.code, self.kernel, self.python = folder, code, kernel, sys.executable
        self.project, self.home = folder / "project", folder / "home"
        self.script = self.project / "perf/script.py"
        self.variables = {"HOME": str(self.home), "XDG_DATA_HOME": str(folder / "xdg")}
        self.variables["PATH"] = os.environ["PATH"]
        self.variables["PROBE_UNGUARDED"] = "1" if kernel == "python" else ""
        self.home.mkdir(parents=True)

    def save(self, path, text="real"):
        (file := self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    def run(self, source, changes=()):
        self.save(self.script, START + textwrap.dedent(source))
        before = contents(self.folder)
        command = [self.python, self.code, self.script, self.kernel]
        done = subprocess.run(
            command, cwd=self.project, env=self.variables, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        after = contents(self.folder)
        changed = {path for path in {*before, *after} if before.get(path) != after.get(path)}
        assert changed == {str(self.folder / path) for path in changes}
        return json.loads(done.stdout)


@pytest.fixture(params=KERNELS)
def user(request, tmp_path):
    with private_copy(MAIN) as code:
        yield User(tmp_path.resolve() / "user", code, request.param)


def check_that_writes_are_diverted(user):
    places = (
        "project",
        "project/results",
        "project/perf",
        "beside",
        "home",
        "home/.cache/lib",
        "xdg",
    )
    for place in places:
        for way in WAYS:
            user.save(f"{place}/{way}")
    told = user.run(
        """
        here, told = Path(__file__).resolve().parent, []
        for place in [".", "results", here, here / "../../beside", Path.home(),
                      os.path.expanduser("~/.cache/lib"), os.environ["XDG_DATA_HOME"]]:
            for way, write in {**IN_PYTHON, **UNSEEN}.items():
                before = (path := Path(place, way)).read_text()
                write(path)
                told.append([before, path.read_text()])
        """
    )
    assert told == [["real", "invented"]] * len(places) * len(WAYS)


def test_a_script_reads_its_earlier_results_and_overwrites_only_their_copies(user):
    check_that_writes_are_diverted(user)


def test_the_same_holds_on_the_oldest_python(user, old_torch):
    user.python = old_torch
    check_that_writes_are_diverted(user)


def test_a_script_may_lie_in_the_home_folder(user):
    user.project, user.script = user.home, user.home / "script.py"
    user.save("home/out")
    source = "natively('out'); told = (Path.home() / 'out').read_text()"
    assert user.run(source) == "invented"


@pytest.fixture(params=["current", "oldest"])
def user_of_each_python(request, user):
    if request.param == "oldest":
        user.python = request.getfixturevalue("old_torch")
    return user


# Each of these changes the folder `top`, and what the script then finds there is compared.
HARD_CODED = """
import bz2, logging, pickle, tarfile
top, told = Path(os.environ["TOP"]), []
for way, write in IN_PYTHON.items():
    write(str(top / way))
print("more", file=open(file=os.fsencode(top / "appended"), mode="a"), flush=True)
logging.basicConfig(filename=top / "log", format="%(message)s"), logging.error("logged")
os.makedirs(top, exist_ok=True), os.makedirs(top / "new/deep")
(top / "new/deep/touched").touch(), shutil.copy2(top / "log", top / "new")
shutil.copytree(top / "tree", top / "copied"), shutil.rmtree(top / "tree")
os.remove(top / "removed"), os.rename(src=top / "old", dst=top / "renamed")
os.truncate(top / "cut", 2), os.chmod(top / "cut", 0o600), os.symlink("cut", top / "link")
told.append(shutil.move(top / "taken", tempfile.mktemp()))
told.append(open(told.pop()).read())
with tempfile.NamedTemporaryFile("w", dir=top, delete=False) as draft:
    draft.write("drafted")
os.replace(draft.name, top / "final")
with bz2.open(top / "packed", "wt") as packed, tarfile.open(top / "tar", "w") as tar:
    packed.write("packed"), tar.add(top / "log", "log")
told += bz2.open(top / "packed", "rt").read(), tarfile.open(top / "tar").getnames()
sqlite3.connect(top / "base").execute("create table times (ms)")
told.append(sqlite3.connect(top / "base").execute("select * from times").fetchall())
for name in "packed", "tar", "base":
    (top / name).unlink()
(top / "empty").rmdir()
os.chdir(top), Path("relative").write_text("relative")
told += sorted(os.listdir(top)), (top / "cut").stat().st_mode, (top / "link").is_symlink()
told.append({str(p.relative_to(top)): p.read_text() for p in top.rglob("*") if p.is_file()})
(top / "generated.py").write_text("N = 3"), sys.path.append(str(top))
told.append(__import__("generated").N)

class Holder:
    exists = os.stat
told += bool(Holder().exists(top)), pickle.loads(pickle.dumps(open)) is open
"""


def test_a_script_finds_at_hard_coded_paths_what_it_would_find_unsheltered(user_of_each_python):
    user = user_of_each_python
    for name in *WAYS, "appended", "log", "tree/deep/leaf", "removed", "old/leaf", "cut", "taken":
        user.save(f"elsewhere/{name}")
    (user.folder / "elsewhere/empty").mkdir()
    (top := user.folder / "linked").symlink_to("elsewhere")
    user.variables["TOP"] = str(top)
    first, second = user.run(HARD_CODED), user.run(HARD_CODED)

    plainly = [user.python, "-c", f"{START}{HARD_CODED}import json; print(json.dumps(told))"]
    done = subprocess.run(plainly, cwd=user.project, env=user.variables, stdout=subprocess.PIPE)
    assert first == second == json.loads(done.stdout)
    assert (top / "log").read_text() == "reallogged\n"


def test_the_next_script_of_a_process_finds_the_users_files_again(user):
    kept = user.save("elsewhere/kept")
    source = f"""
        Path("{kept}").write_text("invented"), Path("{kept}.new").touch()
        shelter.enter(shelter.without_scratch(__file__), "")
        told = [open("{kept}").read(), os.listdir("{kept.parent}")]
        """
    assert user.run(source) == ["real", ["kept"]]


@pytest.mark.parametrize("variable", ["TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"])
def test_a_compiler_can_use_a_cache_that_the_script_has_moved(user, variable):
    used, fresh = user.save("used/kernel").parent, user.folder / "fresh"
    source = f"""
        told = []
        for folder in "{used}", "{fresh}":
            os.makedirs(folder, exist_ok=True)
            os.environ["{variable}"] = folder
            Path(os.environ["{variable}"], "source").write_text("compiled")
            subprocess.run("cd ${variable} && cp source kernel", shell=True, check=True)
            told += [Path(top, "kernel").read_text() for top in (os.environ["{variable}"], folder)]
        """
    assert user.run(source) == ["compiled", "real", "compiled", "compiled"]


def test_a_write_that_is_not_diverted_is_refused_by_name(user):
    kept = user.save("elsewhere/kept")
    told = user.run(
        f"""
        import io
        ways = {{"raw": lambda path: io.FileIO(path, "w"), "remove": os.remove.__wrapped__}}
        told = []
        for write in {{**ways, **(UNSEEN if {user.kernel != "python"} else {{}})}}.values():
            try:
                told.append(write("{kept}"))
            except Exception as error:
                told.append(shelter.refusal_behind(error))
        """
    )
    refusal = (
        f"opbench has refused a write to {kept}. opbench returns made-up times to a script's "
        "timer calls, so the script may write only to a scratch copy of your files. Change the "
        "script to use a path relative to the current folder, `__file__` or `~`"
    )
    assert told == [refusal] * (4 if user.kernel != "python" else 2)


@pytest.mark.parametrize("user", ["python"], indirect=True)
def test_no_script_is_run_by_default_where_the_system_cannot_refuse_its_writes(user):
    kept = user.save("elsewhere/kept")
    del user.variables["PROBE_UNGUARDED"]
    with pytest.raises(AssertionError, match=r"has not run this timer script.*unguarded_scripts"):
        user.run(f"natively({str(kept)!r})")
    assert kept.read_text() == "real"


def test_a_child_process_that_misses_a_diverted_folder_is_explained(user):
    told = user.run(
        f"""
        os.mkdir("{user.folder}/new")
        told = []
        for attempt in in_a_child, open:
            try:
                attempt("{user.folder}/new/out")
            except Exception as error:
                told.append(shelter.refusal_behind(error))
        """
    )
    redirected = (
        f"opbench has redirected the script's write to {user.folder}/new/out into a scratch"
    )
    assert told[0].startswith(redirected)
    assert told[1] is None


def test_a_file_that_was_not_copied_resolves_within_the_current_folder(user_of_each_python):
    user = user_of_each_python
    user.save("project/results/cpu/out.pt"), user.save("project/large.pt", "real" * 100_000)
    source = """
        files = [Path("LARGE.PT".lower()), *Path().glob("r*/*/*")]
        told = [[str(file.resolve().relative_to(Path.cwd())), file.is_symlink()] for file in files]
        shutil.copytree("RESULTS".lower(), "backup")
        told.append(open("backup/cpu/out.pt").read())
        """
    assert user.run(source) == [["large.pt", False], ["results/cpu/out.pt", False], "real"]


@needs_landlock
@pytest.mark.parametrize("user", ["landlock"], indirect=True)
def test_git_finds_the_commit_after_a_walk_and_in_later_scripts(user):
    user.project.mkdir()
    commit = Repository(user.project).commit("")
    asking = "told = subprocess.check_output(['git', 'rev-parse', 'HEAD'], text=True).strip()"
    assert [user.run(f"[*Path().rglob('*')]; {asking}"), user.run(asking)] == [commit] * 2


def test_no_write_gets_through_what_was_not_copied(user):
    for way in WAYS:
        user.save(f"project/unnamed/deep/{way}")
        user.save(f"project/{way}.large", "real" * 100_000)
    told = user.run(
        """
        told = []
        for way, write in [*UNSEEN.items(), *IN_PYTHON.items()]:
            for path in f"{'UNNAMED'.lower()}/{'DEEP'.lower()}/{way}", f"{way}.large":
                try:
                    write(path)
                    told.append(way)
                except Exception:
                    pass
        """
    )
    assert [way for way in told if way not in ("native", "child")] == sorted(
        WAYS[:5] * 2, key=WAYS.index
    )


def test_each_run_starts_from_the_users_files_and_reuses_the_copy(user):
    for name, text in {"a": "1", "b": "2", "data": "3", "results/old": "4"}.items():
        os.utime(user.save(f"project/{name}", text), (1, 1))  # Only their contents differ.
    source = """
        files = sorted(path for path in glob.glob("**", recursive=True) if os.path.isfile(path))
        told = [{path: open(path).read()[:1] for path in files}, os.stat("data").st_ctime_ns]
        os.replace("a", "b")
        os.rename("results", "earlier")
        assert open("earlier/old").read() == "4"
        shutil.rmtree("earlier")
        os.mkdir("fresh"), open("fresh/new", "x"), open(tempfile.gettempdir() + "/new", "x")
        """
    first = user.run(source)
    assert first[0] == {"a": "1", "b": "2", "data": "3", "results/old": "4", "perf/script.py": "\n"}
    assert user.run(source) == first
    user.save("project/data", "5")
    assert user.run(source)[0]["data"] == "5"


def test_a_large_project_is_read_but_not_copied(user):
    for number in range(20):
        user.save(f"project/.venv/{number}/file"), user.save(f"project/images/{number}/x.jpg")
    user.save("project/weights.bin", "w" * 1_000_000), user.save("home/.ssh/key")
    user.run("")
    copied = [Path(top, name) for top, _, names in os.walk(user.code / "scratch") for name in names]
    own = [path for path in copied if str(user.folder) in str(path) and not path.is_symlink()]
    assert [path.name for path in own if path.stat().st_size] == ["script.py"]
    assert user.run(
        """
        walked = [name for _, _, names in os.walk(".") for name in names]
        told = [walked.count("x.jpg"), len(open(glob.glob("*.bin")[0]).read())]
        """
    ) == [20, 1_000_000]


def test_caches_devices_and_the_folders_of_the_setting_stay_writable(user):
    user.save("home/.cache/huggingface/hub/model"), user.save("mine/earlier")
    user.variables["TORCHINDUCTOR_CACHE_DIR"] = str(user.folder / "compiled")
    user.variables["PROBE_WRITABLE"] = json.dumps([str(user.folder / "mine")])
    caches = [".triton/cache", ".nv/ComputeCache", ".cache/torch/hub", ".cache/torch/kernels"]
    caches += ".cache/torch_extensions", ".cache/huggingface/hub"
    told = user.run(
        f"""
        from multiprocessing import shared_memory
        in_the_home = [Path.home() / name for name in {caches}]
        for folder in *in_the_home, "{user.folder}/compiled", "../mine":
            os.mkdir(f"{{folder}}/drafts"), natively(f"{{folder}}/drafts/new")
            os.replace(f"{{folder}}/drafts/new", f"{{folder}}/new")
        shared_memory.SharedMemory(create=True, size=8).unlink()
        open(os.devnull, "w"), open("/dev/stderr", "w")
        told = (Path.home() / ".cache/huggingface/hub/model").read_text()
        """,
        changes=[*(f"home/{cache}/new" for cache in caches), "compiled/new", "mine/new"],
    )
    assert told == "real"


def test_results_beside_the_caches_are_not_shared(user):
    folders = ".cache/torch", ".cache/torch/bench", ".cache/huggingface/bench", ".triton", ".nv"
    for folder in folders:
        user.save(f"home/{folder}/out")
    source = f"""
        told = []
        homes = Path.home(), "{user.home}"
        for file in (Path(home, folder, "out") for home in homes for folder in {folders}):
            file.write_text(text := str(file))
            told.append(file.read_text() == text)
        """
    assert user.run(source) == [True] * 10


def test_a_module_is_compiled_once_although_its_folder_is_not_writable(user):
    user.variables["PYTHONPATH"] = str(user.save("library/module.py", "").parent)
    source = """
        compiled = []
        sys.addaudithook(lambda event, given: event == "compile" and compiled.append(given[1]))
        import module
        told = module.__file__ in compiled
        """
    assert [user.run(source), user.run(source)] == [True, False]


def test_a_cache_that_holds_the_project_is_not_shared(user):
    user.variables["TORCH_HOME"] = str(user.folder)
    user.save("project/out")
    assert user.run("natively('out'); told = open('out').read()") == "invented"

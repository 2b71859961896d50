"""Benchmarks as functions, `opbench rank` and `opbench time`, with real probes."""

import json
import textwrap

import pytest

QUICK = {
    "OPBENCH_TIMING__PROCESSES": "2",
    "OPBENCH_TIMING__ROUNDS": "3",
    "OPBENCH_COMPARE__MAX_WAVES": "3",
}
HEAD = """
import time, torch, opbench

def spin(ms, result):
    end = time.perf_counter() + ms / 1e3
    while time.perf_counter() < end:
        pass
    return result
"""


@pytest.fixture
def suite(tmp_path):
    def write(source, name="bench.py"):
        (tmp_path / name).write_text(HEAD + textwrap.dedent(source))
        return f"--suite={name}"

    return write


def ranked(opbench, *arguments, status=0):
    done = opbench(*arguments, "--format=json", status=status, env=QUICK)
    return {(row["variant"], row["direction"]): row for row in json.loads(done.stdout)}


def test_variants_are_ranked_and_plotted(opbench, suite, tmp_path):
    flag = suite("""
        @opbench.benchmark(M=[8, 64])
        def twice(M, device):
            x = torch.randn(M, 4, device=device)
            return {"reference": lambda: spin(0.8, x + x), "$quick": lambda: spin(0.2, 2 * x)}
    """)
    said = opbench("rank", flag, "--plot=p.svg", env=QUICK).stdout
    assert "$quick is " in said.splitlines()[0] and "Geometric means" in said
    for line in (line for line in said.splitlines() if "outputs agree exactly" in line):
        assert 3 < float(line.split()[3].rstrip("×")) < 4.5 and "faster" in line
    assert said.count("outputs agree exactly") == 2
    assert all(text in (tmp_path / "p.svg").read_text() for text in ("GB/s", "$quick"))


def test_no_wrong_variant_wins(opbench, suite):
    flag = suite("""
        class Sloppy(torch.autograd.Function):
            forward = staticmethod(lambda ctx, x, w: x * w)
            backward = staticmethod(lambda ctx, grad: (grad, None))

        @opbench.benchmark
        def scale():
            x, w = torch.randn(9, 9, requires_grad=True), torch.rand(9, requires_grad=True)
            once, cache, ready = (x * w).detach(), {}, w.detach().diag()
            return {
                "reference": lambda: spin(0.3, x * w),
                "reordered": lambda: (w.unsqueeze(1) * x.t()).t(),
                "prepared": lambda: x @ ready,
                "detached": lambda: (x * w).detach(),
                "last row": lambda: torch.cat([(x * w)[:-1], x[-1:]]).detach(),
                "gradient": lambda: Sloppy.apply(x, w),
                "ahead": lambda: once.clone().requires_grad_(),
                "cached": lambda: cache.setdefault(x._version, (x * w).detach().requires_grad_()),
                "shape": lambda: (x * w).detach().flatten(),
                "raises": lambda: x.detach()[99],
            }
    """)
    rows = ranked(opbench, "rank", flag, status=1)
    for right in ("reordered", "forward"), ("reordered", "backward"), ("prepared", "forward"):
        assert rows[right]["output_check"] == "same" and rows[right]["ratio"], rows[right]
    faults = {
        ("last row", "forward"): "output differs in 9 of 81 values",
        ("gradient", "backward"): "gradient for float32[9] is missing",
        ("detached", "forward"): "output has no gradient",
        ("ahead", "forward"): "has changed",
        ("cached", "forward"): "has changed",
        ("shape", "forward"): "output is float32[81] instead of float32[9,9]",
    }
    for key, words in faults.items():
        assert words in rows[key]["output_change"], rows[key]
    for key in *faults, ("gradient", "forward"):
        assert (rows[key]["verdict"], rows[key]["ratio"]) == ("wrong", None)
        assert rows[key]["time_us"] > 0
    assert rows["last row", "forward"]["largest_error"] > 0.01
    assert "no backward" in rows["detached", "backward"]["reason"]
    assert rows["raises", "forward"]["verdict"] == "failed"
    assert "IndexError" in rows["raises", "forward"]["reason"]


TRICKS = """
    @opbench.benchmark(trick=[*"abcdefgh"])
    def f(trick):
        x, total, index = torch.rand(2, 1 << 15), torch.zeros(1), torch.tensor([1, 0])
        turned, stored = x.t().contiguous(), torch.rand(2, 1 << 15)
        one, two = (torch.nn.BatchNorm1d(1 << 15).eval().requires_grad_(False) for _ in "ab")
        pairs = {
            "a": (lambda: one(x), lambda: two(x)),
            "b": (lambda: x.sum(1), lambda: turned.sum(0)),
            "c": (lambda: (total.add_(1), x * 2)[1], lambda: x * 2),
            "d": (lambda: x.bfloat16().softmax(1), lambda: torch.zeros_like(x).bfloat16()),
            "e": (lambda: torch.dropout(x, 0.1, True), lambda: stored),
            "f": (lambda: x[index], lambda: x.flip(0) if len(index) else None),
            "g": (lambda: (x * 2, x.sum().item()), lambda: (x * 2, 0.0)),
            "h": (lambda: (total.add_(1), x * 2)[1], lambda: (total.add_(2), x * 2)[1]),
        }
        return dict(zip(["reference", trick], pairs[trick]))
"""


def test_the_check_sees_through_tricks_and_tells_what_it_cannot_judge(opbench, suite):
    rows = {
        name: row for (name, _), row in ranked(opbench, "rank", suite(TRICKS), status=1).items()
    }
    assert [name for name, row in rows.items() if row["verdict"] == "wrong"] == [*"defgh"]
    assert rows["a"]["output_change"] is None
    assert "does not read the input" in rows["b"]["output_change"]
    assert "only the reference writes to float32[1]" in rows["c"]["output_change"]


def test_modes_layers_and_calls_in_place_are_checked_too(opbench, suite):
    flag = suite("""
        @opbench.benchmark
        def norm():
            x = torch.randn(4, 8, requires_grad=True)
            one, other = torch.nn.LayerNorm(8), torch.nn.GroupNorm(1, 8)
            return {"layer": lambda: one(x), "group": lambda: other(x)}

        @opbench.benchmark
        def into():
            x, out = torch.randn(8), torch.empty(8)
            def quietly():
                out.copy_(x).mul_(2)
            return {"add": lambda: torch.add(x, x, out=out), "quietly": quietly}
    """)
    rows = ranked(opbench, "rank", flag)
    assert {row["output_check"] for row in rows.values() if row["verdict"] != "reference"} == {
        "same"
    }
    assert ("group", "backward") in rows
    rows = ranked(opbench, "time", "x.sin()", "--setup=x = torch.rand(8)", "--mode=eager,jit")
    assert rows["x.sin(), jit", "forward"]["output_check"] == "same"


def test_statements_need_no_file_and_need_not_agree(opbench):
    setup = "--setup=import time; x = torch.rand(8)"
    rows = ranked(opbench, "time", "x += 1", "time.sleep(1e-3); x.cos()", setup)
    slow = rows["time.sleep(1e-3); x.cos()", "forward"]
    assert (slow["verdict"], slow["output_check"]) == ("slower", "differs")
    [alone] = ranked(opbench, "time", "time.sleep(1e-3)", setup).values()
    assert (
        alone["time_us"] > 1000 and alone["time_low_us"] < alone["time_us"] < alone["time_high_us"]
    )
    assert "is not valid Python" in opbench("time", "x.sin(", status=2).stderr
    assert "--setup fails" in opbench("time", "x", "--setup=x = y", status=2, env=QUICK).stderr


ADDED = """
    import operator_benchmark as op_bench

    @opbench.benchmark(M=[8], {axis} {options})
    def f(M, N=1):
        x = torch.rand(M, N, requires_grad=True)
        return {{"{variant}": lambda: x + 1, "other": lambda: x.detach() + 1}}

    class G(op_bench.TorchBenchmarkBase):
        opbench_added_axes = {added}
        def init(self, M, N=1):
            self.inputs = {{"x": torch.rand(M, N)}}
        def forward(self, x):
            return x + 1
    op_bench.generate_pt_test(op_bench.cross_product_configs(M=[8], {axis} tags=["short"]), G)
"""


def test_a_history_outlasts_an_added_axis_and_a_renamed_variant(opbench, suite, tmp_path):
    def night(**words):
        done = opbench("run", suite(ADDED.format(**words)), "--format=json", env=QUICK)
        return {(row["case_name"], row["direction"]): row for row in json.loads(done.stdout)}

    first = night(axis="", options="", variant="old", added="{}")
    assert {*first} == {
        *((name, "forward") for name in ("f_M8_old", "f_M8_other", "G_M8")),
        ("f_M8_old", "backward"),
    }
    options = 'opbench_added_axes={"N": 1}, opbench_renamed={"new": "old"}'
    second = night(axis="N=[1, 2],", options=options, variant="new", added='{"N": 1}')
    kept = {key: row for key, row in second.items() if "_N1" in key[0]}
    assert {row["case_id"] for row in kept.values()} == {row["case_id"] for row in first.values()}
    assert {key for key, row in second.items() if row["verdict"] == "new"} == {*second} - {*kept}


def test_slips_are_named(opbench, suite):
    good = suite("@opbench.benchmark\ndef f(): return lambda: 0", "good.py")
    said = opbench("list", good, suite("", "empty.py"), status=2).stderr
    assert "empty.py declares no benchmark: opbench looks for" in said
    slips = {
        "import absent": "Install it in the target",
        "@opbench.benchmark(N=[1])\ndef f(M): pass": "do not match its axes",
        "@opbench.benchmark\ndef f(): return torch.ones(1)": "must return a callable",
    }
    flags = [suite(source, f"slip{n}.py") for n, source in enumerate(slips)]
    said = opbench("list", good, *flags).stderr
    assert all(words in said for words in slips.values())
    assert "--plot takes" in opbench("rank", good, "--plot=p.txt", status=2).stderr


def test_a_target_needs_no_opbench(opbench, suite, old_torch):
    flag = suite("""
        assert callable(opbench.trace)

        @opbench.benchmark(M=4)
        def f(M):
            x = torch.rand(M, requires_grad=True)
            return {"sum": lambda: x + x, "product": lambda: x * 2}
    """)
    rows = ranked(opbench, "rank", flag, f"--target={old_torch}")
    assert rows["product", "backward"]["output_check"] == "same"

import contextlib
import functools
import re
import subprocess
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from opbench_probe.runtime.failures import Unsupported
from opbench_probe.runtime.profiling import profiled
from opbench_probe.runtime.tensors import tensors_in
from opbench_probe.suite_files.loading import load
from opbench_probe.suite_files.naming import name_cases
from opbench_probe.workloads.cases import build
from opbench_suite._inputs import SIZES, Inputs
from opbench_suite._table import FLOATS, Table, resolve
from opbench_suite.classic._grids import operators
from opbench_tasks.base.cases import Selection
from opbench_tasks.discovery.suite import suite_files
from opbench_tasks.measure.target import PROBE_HOME

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

UPSTREAM_UNARY = Path(__file__).parents[3] / "shared/seeds/003_8c7d682c2e2c141d.txt"
CONFIGS = [
    config for file in suite_files(Selection()) for config in load(file) if config.device == "cpu"
]
CONFIGS = [config for config in CONFIGS if config.framework == "pytorch"]
SHORT = [(c, name_cases(c)) for c in CONFIGS if c.tag == "short" and "kind" not in c.values]
OPS = sorted({named.op for _, named in SHORT})
CLASSIC = sorted({named.op for config, named in SHORT if config.benchmark is not Table})
ROWS, FAMILIES, KINDS = defaultdict(list), defaultdict(list), defaultdict(list)
for config in CONFIGS:
    if "kind" in config.values:
        KINDS[Path(config.file).stem].append(config)
    elif config.benchmark is Table:
        ROWS[config.op_name].append(config)
        FAMILIES[Path(config.file).stem].append(config)

# Operators that autograd gives a gradient, and why their backward is not timed.
BACKWARD_LEFT_OUT = dict.fromkeys(
    ["quantized_linear_dynamic", "quantized_linear_relu_dynamic"],
    "it has no autograd kernel: the fallback's node only warns",
)


@functools.cache
def _smoke(op):
    """Check the operator's short cases, and return the ATen operators that they reach."""
    reached = set()
    for config, named in SHORT:
        for grad_input in range(len(named.cases) if named.op == op else 0):
            work = build(config, grad_input)
            for _ in range(3):
                _assert_finite(work)
            reached.update(profiled(functools.partial(_once, work)).operators)
            if config.direction == "backward" or op.endswith("_"):
                assert (work.restore is not None) == (config.direction == "forward")
    return reached


def _once(work):
    if work.restore:
        work.restore()
    return work.call()


def _assert_finite(work):
    result = _once(work)
    # An optimizer's step returns nothing.
    outputs = tensors_in(work.benchmark if result is None else result)
    assert outputs or isinstance(result, (bool, float))
    for output in outputs:
        values = output.dequantize() if output.is_quantized else output.to_dense()
        values = values.float() if values.element_size() == 1 else values  # For float8.
        # rand gives an exact 0 once in 16 million, where log has a pole.
        assert (~values.isfinite()).sum() <= (not isinstance(work.benchmark, Table))


@pytest.mark.parametrize("op", OPS)
@pytest.mark.slow
@pytest.mark.xdist_group("smoke")  # They share the cache of `_smoke`.
def test_each_case_runs_and_stays_finite(op):
    _smoke(op)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.slow
def test_each_long_variant_runs_and_few_lack_a_kernel(family):
    configs = [c for c in FAMILIES[family] if c.tag == "long" and c.values["size"] != "large"]
    ran = 0
    for config in configs:
        with contextlib.suppress(Unsupported):
            _assert_finite(build(config))
            ran += 1
    assert ran > 0.9 * len(configs)


@pytest.mark.parametrize("family", KINDS)
@pytest.mark.slow
def test_each_kind_runs_and_stays_finite(family):
    for config in KINDS[family]:
        with contextlib.suppress(*[Unsupported] * (config.tag == "long")):
            _assert_finite(build(config))


def test_no_kind_has_the_name_of_another_case():
    kinds = [config for own in KINDS.values() for config in own]
    names = Counter((name_cases(c).cases[0].case_name, c.direction) for c in kinds)
    others = {case.case_name for _, named in SHORT for case in named.cases}
    assert [name for name, number in names.items() if number > 1 or name[0] in others] == []


@pytest.mark.parametrize(
    ("name", "kernel"),
    [
        ("conv2d_dilated_cpu", "mkldnn_convolution"),
        ("conv2d_dilated_small_float64_cpu", "slow_conv_dilated2d"),
        ("conv2d_one_image_cpu", "_slow_conv2d_forward"),
        ("matmul_folded_cpu", "mm"),
        ("cdist_euclidean_cpu", "_euclidean_dist"),
        ("scaled_dot_product_attention_dropout_cpu", "_scaled_dot_product_attention_math"),
        (
            "scaled_dot_product_attention_grouped_query_cpu",
            "_scaled_dot_product_flash_attention_for_cpu",
        ),
        ("unique_rows_int64_cpu", "unique_dim"),
    ],
)
def test_a_kind_selects_its_kernel(name, kernel):
    kinds = (config for own in KINDS.values() for config in own if config.direction == "forward")
    config = next(one for one in kinds if name_cases(one).cases[0].case_name == name)
    assert kernel in profiled(build(config).call).operators


@pytest.mark.parametrize("op", [*CLASSIC, "cat", "lstm_cell", "_foreach_add"])
@pytest.mark.slow
def test_operators_compile_with_torchscript(op):
    for config in {c.direction: c for c, named in SHORT[::-1] if named.op == op}.values():
        eager, scripted = (tensors_in(_once(build(config, 0, mode))) for mode in ("eager", "jit"))
        assert [(t.shape, t.dtype) for t in scripted] == [(t.shape, t.dtype) for t in eager]


@pytest.mark.parametrize("op", ["zeros", "item", "_fused_sgd_", "quantized_linear"])
def test_torchscript_skips_what_cannot_be_traced(op):
    with pytest.raises(Unsupported, match="cannot trace"):
        build(ROWS[op][0], 0, "jit")


def test_there_are_500_operators_and_each_has_every_size():
    distinct = {op.rstrip("_") for op in OPS}
    assert len(distinct) >= 500
    assert sorted(op.rstrip("_") for op in ROWS) == sorted(distinct)
    for configs in ROWS.values():
        long = [tuple(c.values.values()) for c in configs if c.tag == "long"]
        plain = [config for config in configs if "under" not in config.values]
        assert len(long) == len({(*c.values.values(), c.direction) for c in plain})
        assert {*((size, "cpu") for size in SIZES), ("large", "all", "cpu")} <= set(long)


def test_short_has_the_conditions_that_public_regressions_needed():
    keys = {config.op_name for config in CONFIGS if config.tag == "quick"}
    names = {case.case_name for _, named in SHORT for case in named.cases}
    for condition in "large_allthreads", "medium_inference_mode":
        assert {f"{key}_{condition}_cpu" for key in keys} <= names

    def result(name):
        return build(
            next(config for config, named in SHORT if name in [c.case_name for c in named.cases])
        ).call()

    assert result("mm_medium_inference_mode_cpu").is_inference()
    assert result("conv2d_medium_autocast_cpu").dtype == torch.bfloat16
    assert result("to_uint8_medium_cpu").dtype == torch.uint8
    assert "from_uint8_medium_cpu" in names


def test_the_tags_stay_within_what_their_time_allows():
    assert sum(len(named.cases) for _, named in SHORT) <= 1300
    assert sum(config.tag == "short" for own in KINDS.values() for config in own) <= 350
    configs = Counter(config.tag for config in CONFIGS)
    assert configs["quick"] <= 160 and configs["long"] <= 11_000


@pytest.mark.slow
def test_every_operator_that_has_a_backward_is_timed_in_it():
    timed = {named.op for config, named in SHORT if config.direction == "backward"}
    untimed = (set(OPS) - timed) & set(ROWS)
    assert set(OPS) - timed == untimed
    assert {op for op in untimed if _has_gradient(ROWS[op][0])} == set(BACKWARD_LEFT_OUT)


def _has_gradient(config):
    floating = [dtype for dtype in config.op_func.dtypes if dtype.is_floating_point]
    if not floating:
        return False
    values = {"size": "small", "dtype": floating[0], "device": "cpu"}
    try:
        build(replace(config, direction="backward", values=values))
    except (RuntimeError, Unsupported) as error:
        assert re.search("has no backward|derivative for", str(error)), (config.op_name, error)
        return False
    return True


@pytest.mark.slow
@pytest.mark.xdist_group("smoke")
def test_every_core_aten_operator_is_reached():
    core = set()
    for name in torch._C._dispatch_get_all_op_names():
        op, _, overload = name.removeprefix("aten::").partition(".")
        if name.startswith("aten::") and not op.startswith("sym_"):  # Those only read metadata.
            tags = getattr(getattr(torch.ops.aten, op), overload or "default").tags
            core |= {op.rstrip("_")} if torch.Tag.core in tags else set()
    assert len(core) > 140
    assert core - {name.rstrip("_") for op in OPS for name in _smoke(op)} == set()


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_has_its_axes(family):
    configs = FAMILIES[family]
    assert len({c.op_name for c in configs if c.tag == "quick"}) == 1
    assert {c.values["size"] for c in configs if c.tag == "quick"} == set(SIZES)
    dtypes = {c.values.get("dtype", c.op_func.dtypes[0]) for c in configs}
    assert dtypes >= set(FLOATS)
    layouts = {c.values.get("layout") for c in configs}
    # The fused steps demand that all their tensors are dense and laid out alike.
    assert layouts >= {"transposed", "strided"} or family == "optimizers"
    assert "channels_last" in layouts or family not in ("convolution", "pooling", "normalization")
    assert "broadcast" in layouts or family not in ("elementwise", "comparison", "products")


@pytest.mark.parametrize(
    ("layout", "strides", "rows"),
    [("transposed", (1, 8), 8), ("strided", (16, 2), 8), ("broadcast", (8, 1), 1)],
)
def test_a_layout_changes_one_operand(layout, strides, rows):
    x = Inputs("small", (8, 8, 8), torch.float32, layout, "cpu", grad=True, distinct=False)
    first, second = x.matrix(), x.matrix()
    assert (first.stride(), second.shape) == (strides, (rows, 8))
    assert second.is_contiguous() and first.is_leaf and first.requires_grad


def test_channels_last_is_torchs():
    x = Inputs("small", (8, 8, 8), torch.float32, "channels_last", "cpu", False, False)
    assert x.image(2).is_contiguous(memory_format=torch.channels_last)
    assert x.image(3).is_contiguous(memory_format=torch.channels_last_3d)


def test_operators_and_names():
    wanted = """add add_ addcmul arange baddbmm bmm clamp div div_ gelu index_add_ logical_and mul_
        sub_ topk where"""
    assert set(wanted.split()) <= set(OPS)
    names = {case.case_name for _, named in SHORT for case in named.cases}
    assert {n for n in names if n.startswith("add_M")} == {
        f"add_M64_N64_K{k}_cpu{variant}"
        for k in (64, 128)
        for variant in ("", "_bwdall", "_bwd1", "_bwd2")
    }
    assert {"abs_M512_N512_cpu", "index_add__M8_N32_K1_dim0_cpu_dtypetorch.float32"} <= names
    assert {name_cases(config).cases[0].case_name for config in ROWS["cumsum"]} == {
        f"cumsum_{variant}_cpu"
        for variant in [
            *("small", "medium", "large", "large_allthreads"),
            *(f"medium_{dtype}" for dtype in ("bfloat16", "float16", "float64", "int32", "int64")),
            *("medium_transposed", "medium_strided"),
        ]
    }


@pytest.mark.skipif(not UPSTREAM_UNARY.exists(), reason="needs PyTorch's list of unary operators")
def test_the_unary_operators_are_pytorchs():
    theirs = set(re.findall(r"\['(\w+)', [\w.]+\]", UPSTREAM_UNARY.read_text()))
    assert {config.op_name for config in load("opbench_suite/classic/unary.py")} == theirs


def test_unique_is_the_real_one():
    assert operators(["unique"])[0]["op_func"](torch.tensor([2, 1, 2])).tolist() == [1, 2]


def test_an_operator_that_torch_lacks_is_skipped():
    with pytest.raises(Unsupported, match="has no frobnicate"):
        operators(["frobnicate"])[0]["op_func"](torch.rand(1))
    with pytest.raises(Unsupported, match=r"has no aten\.frobnicate"):
        resolve("aten.frobnicate")


def test_a_missing_kernel_is_skipped_only_off_the_usual_dtype():
    config = ROWS["special_erfcx"][0]
    with pytest.raises(Unsupported, match="not implemented for 'Half'"):
        build(replace(config, values=config.values | {"dtype": torch.float16}))
    with pytest.raises(RuntimeError, match="not implemented for 'Half'"):
        build(replace(config, op_func=replace(config.op_func, dtypes=[torch.float16])))


def test_on_old_torch_each_operator_runs_or_is_skipped(old_torch):
    source = """if True:
        import contextlib, sys
        from opbench_probe.workloads.cases import build
        from opbench_probe.runtime.failures import Unsupported
        from opbench_probe.suite_files.loading import load

        for config in (config for file in sys.argv[1:] for config in load(file)):
            is_small = config.tag == "long" and config.values == {"size": "small", "device": "cpu"}
            is_a_kind = "kind" in config.values and (config.tag, config.device) == ("short", "cpu")
            if is_small or is_a_kind:
                with contextlib.suppress(Unsupported):
                    build(config)
                    print(config.op_name)
    """
    command = [old_torch, "-B", "-c", source, *suite_files(Selection())]
    done = subprocess.run(command, cwd=PROBE_HOME, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert len(set(done.stdout.split())) > 400

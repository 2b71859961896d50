"""Checks a timed variant against its reference, with the options that its benchmark sets."""

from __future__ import annotations

from collections.abc import Mapping

from opbench_probe.base.aliases import real_variant
from opbench_probe.base.tolerances import require_valid
from opbench_probe.checking.check import check
from opbench_probe.checking.judging import Options
from opbench_probe.checking.subject import Subject
from opbench_probe.functions.calls import CallBenchmark
from opbench_probe.messages.checking import DIFFERS, OTHER_WORK, UNCHECKED, Agreement
from opbench_probe.registering.registry import Config
from opbench_probe.runtime.workload import Workload


def check_variant(
    work: Workload,
    config: Config,
    grad_input: int = 0,
    reference: str | None = None,
    tolerance: float | None = None,
) -> Agreement | None:
    """Check the timed variant against the one named `reference`, by default the first.

    Return None if there is no reference to check it against in this process.
    """
    benchmark = work.benchmark
    if reference is None:
        has_rivals = isinstance(benchmark, CallBenchmark) and benchmark._shares_inputs
        names = benchmark.variant_names() if has_rivals else []
        if not names or real_variant(config.variant, names) == names[0]:
            return None
        reference = names[0]
    if reference != config.variant and not getattr(benchmark, "_reaches_rivals", True):
        return None
    makes_own_inputs = not getattr(benchmark, "_shares_inputs", True)
    options = options_of(work, tolerance)._replace(makes_own_inputs=makes_own_inputs)
    own = Subject.of(work, config, grad_input)
    found = check(own, Subject.beside(work, config, reference, grad_input), options)
    return found if reference == config.variant else unless_other_work(found, work, reference)


def unless_other_work(found: Agreement, work: Workload, reference: str) -> Agreement:
    """Turn a `differs` result into `unchecked` if the two variants are not meant to agree.

    A script or a test group may time unrelated computations side by side.
    """
    if found.output_check != DIFFERS or work.benchmark.must_agree_with(reference):
        return found
    return Agreement(UNCHECKED, f"{OTHER_WORK}: {found.words}", cause=OTHER_WORK)


def options_of(work: Workload, tolerance: float | None) -> Options:
    """Read the benchmark's options for the check. A given `tolerance` overrides the benchmark's."""
    benchmark = work.benchmark
    stated = getattr(benchmark, "opbench_tolerance", None)
    require_valid(stated)
    if isinstance(stated, Mapping):
        by_name = {str(name): value for name, value in stated.items()}
        stated = by_name.get(real_variant(getattr(benchmark, "_variant", ""), by_name))
    only_form = not getattr(benchmark, "opbench_check_values", True)
    return Options(stated if tolerance is None else tolerance, only_form)

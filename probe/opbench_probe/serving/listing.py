"""Answers the requests to load a benchmark file, to list its configs and to name its cases."""

from __future__ import annotations

from opbench_probe.messages.listing import (
    DeclaredConfig,
    ListConfigs,
    ListDispatched,
    ListLateImports,
    Load,
    NameCases,
    Naming,
)
from opbench_probe.registering import registry
from opbench_probe.runtime.profiling import profiled
from opbench_probe.serving.loop import answers
from opbench_probe.suite_files import loading, naming, preloading
from opbench_probe.workloads import cases


@answers(Load)
def load(request: Load) -> bool:
    if request.watched:
        return preloading.leaves_imports_alone(request.file)
    loading.load(request.file)
    return False


@answers(ListConfigs)
def list_configs(request: ListConfigs) -> list[DeclaredConfig]:
    return [
        DeclaredConfig(
            config_id=config.config_id,
            identity=config.identity,
            file=loading.portable(config.file),
            benchmark=config.benchmark.__name__,
            listed_op=config.op_name,
            framework=config.framework,
            tag=config.tag,
            device=config.device,
            direction=config.direction,
            params=config.params,
            benchmark_version=str(getattr(config.benchmark, "opbench_version", 1)),
            calls_per_step=getattr(config.op_func, "calls_per_step", None),
            own_mode=getattr(config.op_func, "own_mode", None),
            renamed=registry.former_names(config.benchmark),
            warnings=registry.WARNINGS,
            stopped_early=registry.STOPPED_EARLY.get(config.file),
            places=getattr(config.benchmark, "_places", {}),
        )
        for config in loading.load(request.file)
    ]


@answers(NameCases)
def name_cases(request: NameCases) -> Naming:
    config = loading.find(request.file, request.config_id, to_run=False)
    return naming.name_cases(config, request.without_init_as)


@answers(ListLateImports)
def list_late_imports(_: ListLateImports) -> list[str]:
    return preloading.late_parts_of_torch()


@answers(ListDispatched)
def list_dispatched(request: ListDispatched) -> list[str]:
    work = cases.build(loading.config_at(request.address), request.address.grad_input)
    work.reset()
    return sorted(set(profiled(work.call).operators))

"""Finds the tags, devices and modes under which operators have cases, for an error message."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from opbench_tasks.base.cases import Selection
from opbench_tasks.discovery.naming import Config, modes_of, name_cases
from opbench_tasks.measure.wave import Wave


def flags_that_select(
    wave: Wave, configs: list[Config], selection: Selection, operators: Collection[str]
) -> dict[str, str]:
    """Map each operator that the suite declares at all to the flags that select its cases.

    A value reads like `--tag long --device cpu,cuda; --tag short --device cuda`.
    """
    # Naming a config runs its `init`, so one config stands for all that these flags select alike.
    samples: dict[tuple[object, ...], Config] = {}
    for config in configs:
        if config.listed_op is None or config.listed_op in operators:
            benchmark = config.file, config.benchmark, config.listed_op
            samples.setdefault((benchmark, config.tag, config.device, config.own_mode), config)
    # Every config can run in the default mode.
    in_default_mode = replace(selection, modes=Selection.modes)
    cases, *_ = name_cases(wave, [*samples.values()], in_default_mode, tuple)
    by_id = {config.config_id: config for config in samples.values()}
    devices: dict[str, dict[tuple[str, str], set[str]]] = defaultdict(lambda: defaultdict(set))
    for case in cases:
        if case.op in operators:
            has_the_mode = modes_of(by_id[case.config_id], selection.modes)
            mode_flag = "" if has_the_mode else f" --mode {case.mode}"
            devices[case.op][case.tag, mode_flag].add(case.device)
    return {
        op: "; ".join(
            f"--tag {tag} --device {','.join(sorted(names))}{mode_flag}"
            for (tag, mode_flag), names in sorted(by_tag.items())
        )
        for op, by_tag in devices.items()
    }

"""What each table and column means, in Markdown. docs/reference.md is generated from this file.

The generator takes the columns and their types from the schemas. A column that a table shares
with an earlier one is described only there, unless its meaning differs. The generator fails if a
column has no description, or if a description has no column.
"""

TABLES = {
    "results": "One row for each case, pool and run. If a case was not timed, the columns that "
    "timing fills are null.",
    "comparisons": "One row for each case, pool, run and baseline. [The method]"
    "(method.md#verdicts) defines the statistics.",
    "calls": "Further facts about each result, from method 5 on. Join it to `results` on "
    "`run_id`, `pool` and `case_id`. `opbench.results` does that for you if `columns` names one "
    "of these.",
    "metrics": "One row for each comparison and metric. Join it to `comparisons` on `run_id`, "
    "`pool`, `case_id`, `role` and `baseline_build_id`, which is null for a `retry`. A comparison "
    "that timed nothing has one row, without figures. Runs of 4e84cb9 and earlier have no rows.",
    "leads": "The leads that a resumed run found after its comparisons were stored. opbench's own "
    "readers show them in `comparisons`; with other readers, join this table.",
    "levels": "One row for each timed result of the finished runs that are not void. Levels are "
    "[estimated](method.md#levels) when the table is read, so a later comparison can refine an "
    "earlier level. `started_at` is exact to the second.",
    "runs": "One row for each run. A run that has not ended has only `run_id`, `track`, `tag`, "
    "`started_at`, `void` and `planned`.",
    "alerts": "One row for each [alert](alerts.md#the-life-of-an-alert).",
}

COLUMNS = {
    "results": {
        "run_id": "The run. Ids sort by the time at which the run was due.",
        "started_at": "When the run was planned.",
        "track": "The line of builds, such as `nightly`.",
        "pool": "The pool that timed the case.",
        "target": "The target's name or path, or `current` for opbench's own environment.",
        "case_id": "The case's id, which is unique and [stable](benchmarks.md#names-and-ids).",
        "case_name": "The case's name, as operator_benchmark would give it. Names may repeat.",
        "op": "The operator's name.",
        "device": "`cpu`, `cuda` or [another accelerator](gpus.md#other-accelerators).",
        "direction": "`forward` or `backward`.",
        "framework": "`pytorch` or `caffe2`.",
        "mode": "`eager`, `jit` or `compile`.",
        "threads": "Torch's thread count, or 0 in [imported rows](migrate.md#import-old-results).",
        "tag": "The config's tag.",
        "params": "The config's values, as text.",
        "file": "The benchmark file.",
        "benchmark_version": "The benchmark's `opbench_version`, or 1. A suffix such as `+3f2a1c9` "
        "marks a series that began with [an edit to the file](alerts.md#series).",
        "inputs": "The dtypes and shapes of the benchmark's tensors, such as `2*float32[8,16]`.",
        "calls_per_step": "In a [traced suite](compare.md#trace-your-own-model), how often the "
        "step makes this call.",
        "status": "`ok`, `skipped`, `error`, `crashed` or `timeout`.",
        "error": "Why the status is not `ok`.",
        "median_us": "The median of the processes' median times. On an accelerator, `timer` says "
        "[what was timed](gpus.md#kernel-time-and-launch-time).",
        "iqr_us": "The interquartile range of all blocks.",
        "process_sd_us": "The standard deviation of the processes' medians.",
        "launch_us": "On an accelerator, the host's time to launch a call.",
        "control_us": "The time of a fixed piece of Python that runs between blocks. It shows "
        "the machine's own speed.",
        "samples_us": "For each process, a list with one time for each round.",
        "duration_s": "The wall time spent on the case.",
        "compile_s": "In the modes `jit` and `compile`, the time for compiling and the first "
        "call, in the process that took longest.",
        "bytes_moved": "The least [data that a call must move](method.md#work-limits-and-memory), "
        "if it is known.",
        "flops": "The floating-point operations of a call, if they are known.",
        "gb_per_s": "`bytes_moved` over `median_us`.",
        "gflop_per_s": "`flops` over `median_us`.",
        "limit_gb_per_s": "The machine's measured bandwidth for that many bytes.",
        "limit_gflop_per_s": "The machine's measured rate for a large matrix product.",
        "limit_percent": "The case's share of the nearer of those two limits.",
        "bound": "What limits the case: `memory`, `compute`, `dispatch` or `autograd`.",
        "peak_bytes": "The [most memory](method.md#peak-memory) that a call adds.",
        "outputs": "The dtypes and shapes of the outputs.",
        "output_nans": "The number of NaNs in the outputs.",
        "output_checksum": "A weighted sum of the outputs' magnitudes, or null if they vary.",
        "method_version": "The version of [the timing method](method.md), or `operator_benchmark` "
        "in imported rows.",
        "allocator": "`fixed` or `default`, according to `timing.fix_allocator`.",
        "timer": "`host` on the CPU. On an accelerator, `launch`, `graph`, `events` or "
        "`synchronize`.",
        "calls_per_block": "The number of calls that were timed as one sample.",
        "warmup_calls": "The number of calls that the warm-up took.",
        "restored": "Whether the inputs were restored before each call.",
        "pinned_cores": "The cores that the case ran on. Empty where the system cannot pin.",
        "l2_cache": "On an accelerator, `warm` or `flushed`.",
        "tf32": "On an accelerator, where TF32 was allowed, among `matmul,cudnn`; or `off`.",
        "dropped_rounds": "The number of rounds that were dropped because the GPU was disturbed.",
        "build_id": "A hash of [all the code that ran](targets.md#what-a-build-is), and of "
        "`versions`. In rows written before 4e84cb9, it covers only torch and `versions`.",
        "torch_version": "Torch's version, as torch reports it.",
        "torch_commit": "Torch's commit, as torch reports it.",
        "torch_date": "The date in a nightly's version. For other builds, the day on which their "
        "files were built or installed.",
        "versions": "The versions of the target's `packages` and `checkouts`.",
        "blas": "The BLAS library, such as `mkl`.",
        "openmp": "The OpenMP library, such as `libgomp`.",
        "instruction_set": "The instruction set that torch uses, such as `AVX2`.",
        "accelerator_runtime": "The version of CUDA or ROCm that torch was built with.",
        "cudnn_version": "The version of cuDNN that torch was built with.",
        "python_version": "The version of the target's Python.",
        "testbed": "The class of machine. It combines the next four columns, and the pool if "
        "that has targets of its own.",
        "cpu_model": "The processor's model.",
        "cpu_cores": "The number of its cores.",
        "architecture": "The processor's architecture.",
        "accelerator": "The GPU's model, for a case that runs on one.",
        "host": "The host. This column and the next four are not part of the testbed.",
        "kernel": "The operating system's kernel.",
        "driver": "The version of NVIDIA's driver.",
        "cpu_mhz": "The processor's clock.",
        "gpu_mhz": "The median clock of the GPU's SMs.",
        "dtype": "The case's dtype, such as `float32`. It is not stored: only `opbench query` and "
        "`opbench.results` have it. It is the config's `dtype` or `dtype_one`. Failing that, it "
        "is the dtype of the largest input (or of the largest output, if there is no input), "
        "where integers and booleans count last; or else the dtype in the case's name; or else "
        "null. The built-in suite's complex inputs count as the dtype of their parts.",
    },
    "comparisons": {
        "role": "[Why](alerts.md#what-a-night-is-compared-with) the comparison was made.",
        "baseline_build_id": "The baseline's `build_id`.",
        "baseline_torch_version": "The baseline's `torch_version`.",
        "baseline_build": "The baseline as JSON, with its versions, its parts and its resolved "
        "target.",
        "verdict": "[The verdict](compare.md#reading-a-verdict). The row's figures are those of "
        "the metric that decided it.",
        "reason": "A sentence for people. It may be reworded, so scripts should read `metrics`.",
        "ratio": "The candidate's time over the baseline's.",
        "ratio_low": "The lower end of the ratio's 95% interval.",
        "ratio_high": "The upper end of that interval.",
        "p_value": "The two-sided p-value for a ratio of 1.",
        "threshold_percent": "The threshold that the case was held to.",
        "bias_percent": "The allowance for a difference between the two installations.",
        "baseline_us": "The median time of the baseline's processes.",
        "candidate_us": "`baseline_us` multiplied by `ratio`.",
        "output_check": "[The result of comparing the outputs](compare.md#is-the-result-right).",
        "output_change": "A confirmed difference in the outputs, in words.",
        "memory_change": "A confirmed growth of peak memory, in words.",
        "baseline_peak_bytes": "The baseline's peak memory.",
        "candidate_peak_bytes": "The candidate's peak memory.",
        "explanation": "For an operator's largest new change, the [leads to its cause]"
        "(alerts.md#explain-the-difference).",
        "script": "The reproducer for that change.",
        "waves": "The number of waves that the case took.",
        "wave_ids": "The id of each wave that timed both sides. Waves whose ids agree up to the "
        "dot used forks of the same interpreters, in the same order.",
        "baseline_processes_us": "For each of those waves, the time of each baseline process.",
        "candidate_processes_us": "The same for the candidate's processes.",
    },
    "calls": {
        "first_call_us": "The first call after `init`, in the probe where it was shortest. It is "
        "null for a compiled backward.",
        "mean_us": "The median of the probes' mean times, if either build [pauses now and then]"
        "(method.md#pauses-and-first-calls).",
        "shared_cores": "Whether other work kept the case's threads waiting, which makes its "
        "time too long.",
    },
    "metrics": {
        "baseline_key": "Tells apart baselines that share a build id, such as one torch under "
        "two settings.",
        "metric": "`typical call` on the CPU; `kernel` and `launch` on an accelerator; `mean` if "
        "some calls pause; and `first call`, which has no interval.",
        "decides": "Whether the row in `comparisons` has this metric's figures.",
        "verdict": "This metric's verdict.",
        "reason_code": "[Why](compare.md#reason-codes) this metric is inconclusive.",
        "case_reason_code": "Why the comparison as a whole has its verdict.",
        "baseline_fastest_us": "The time of the baseline's fastest process, in any wave.",
    },
    "leads": {},
    "levels": {
        "line": "An id that all the rows of a series share, also across methods.",
        "build": "The build, in words.",
        "level": "The build's time over that of the line's first build. It is null if the build "
        "was compared with no other.",
        "level_low": "The lower end of the level's 95% interval.",
        "level_high": "The upper end of that interval.",
        "seam": "[What separates](history.md#seams) the row from the one before: `another "
        "machine`, `another method` or `no comparison`. Otherwise null.",
    },
    "runs": {
        "finished_at": "When the run was last reported.",
        "headline": "The first line of its summary at that time.",
        "failure": "Why the run or its report failed as a whole.",
        "action_needed": "Whether the first line called for action.",
        "void": "Whether someone has voided the run.",
        "planned": "The number of cases in its plan.",
        "ok": "The number of cases that were timed.",
        "failed": "The number of cases that failed.",
        "skipped": "The number of cases that were skipped.",
        "lost": "The number of planned cases that have no row.",
        "torch_versions": "The versions of torch that it timed.",
    },
    "alerts": {
        "alert_id": "The alert's id.",
        "state": "`open`, `muted`, `accepted` or `closed`.",
        "kind": "`slower`, `failing`, `wrong` or `memory`.",
        "title": "What has changed.",
        "note": "The notes that people have left on it.",
        "opened_run": "The run that opened it.",
        "closed_run": "The run that closed it.",
        "opened_at": "When the run that opened it was due.",
        "closed_at": "When the run that closed it was due.",
        "last_good": "The last good build, in words.",
        "first_bad": "The first bad build, in words.",
        "last_good_build_id": "The id of the last good build.",
        "first_bad_build_id": "The id of the first bad build.",
        "commit_ranges": "The range of commits between them, for torch and for each checkout.",
        "explanation": "The leads to its cause.",
        "bisection": "The [answers](alerts.md#find-the-first-bad-build) of its last bisection.",
        "testbeds": "The testbeds on which it was seen.",
        "cases": "Its cases. Each has the figures of its comparison, its own `kind`, and the runs "
        "in which it joined the alert and was fixed. In `opbench alerts --format json` and in "
        "webhooks, a case also has its `metric` and `metrics`, and the `median_us`, `launch_us`, "
        "`timer` and `limit_percent` of its result in `joined_run`. Those four are null in alerts "
        "that 4e84cb9 or an earlier release stored.",
        "changed": "The [parts](targets.md#what-a-build-is) in which the two builds differ.",
    },
}

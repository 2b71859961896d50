"""What each setting means, in Markdown. docs/reference.md is generated from this file.

The generator takes the keys and their defaults from the models. It fails if a key has no
description here, or if a description has no key.
"""

_AS_THE_SETTING = "Replaces the setting of the same name for this schedule's runs."

# The introduction to each table of the settings file. The empty name is the file's top level.
TABLES = {
    "": "These keys choose the cases, the builds and the store.",
    "targets.NAME": "Each table defines a [target](targets.md) that commands can refer to by name.",
    "cache": "The [cache](targets.md#the-cache) is local to a machine.",
    "timing": "These keys control [how cases are timed](method.md#timing-a-case).",
    "compare": "These keys control [how verdicts are reached](method.md#verdicts).",
    "report": "These keys control a run's summary.",
    "explain": "A shard [explains](alerts.md#explain-the-difference) the changes that it confirms.",
    "bisect": "A nightly can [bisect its new alerts](alerts.md#bisect-automatically).",
    "post.NAME": (
        "Each table is a [destination](nightly.md#post-the-summary) for summaries. Its name "
        "consists of lower-case letters, digits and dashes. Give a secret as `env:VARIABLE` or "
        "`block:NAME`, never as its value. Every kind of destination has these keys:"
    ),
    "post.NAME (slack)": "Sends the summary to a Slack channel.",
    "post.NAME (github)": "Keeps one GitHub issue for each alert.",
    "post.NAME (email)": "Sends the summary by SMTP.",
    "post.NAME (webhook)": "Posts the summary as [JSON](nightly.md#webhooks).",
    "schedules.NAME": (
        "Each table is a [schedule](nightly.md#schedules). Its name consists of lower-case "
        "letters, digits and dashes."
    ),
    "pools.NAME": (
        "Each table is a [pool](nightly.md#pools) of workers. By default `opbench-cpu` has the "
        "device `cpu`, and `opbench-gpu` has `cuda` and `*`. Pools in your file replace both."
    ),
    "query": "This key limits [`opbench query`](history.md#query-with-sql).",
}

KEYS = {
    "": {
        "store": "A folder or `s3://bucket/prefix`.",
        "track": "The line of builds. Runs are compared within a track, so give an experiment "
        "its own.",
        "tag": "The [tag](benchmarks.md#tags-sizes-and-axes) of the cases to time, or `all`.",
        "operators": "The operators to time. By default, all of them.",
        "device": "`cpu`, `cuda` or [any other device](gpus.md#other-accelerators) of the "
        "target's torch. By default, all of them.",
        "mode": "One or more of the [modes](method.md#modes) `eager`, `jit` and `compile`.",
        "suite": "Files and folders of [benchmarks](benchmarks.md#suites). The entry `built-in` "
        "stands for the built-in suite, which is also the default.",
        "exclude": "Files or folders of the suite to leave out. A pattern matches the end of a "
        "path, such as `old.py`, `slow/` or `gpu/*.py`. Other files may still import them.",
        "target": "The [target](targets.md) under test. By default, `current`.",
        "baseline": "The target to time beside it, or `none`. By default, the last run's build.",
        "anchor": "A [further baseline](alerts.md#what-a-night-is-compared-with) that stays "
        "fixed, such as a release.",
        "deadline_hours": "How long after it was due a run [must have ended]"
        "(nightly.md#when-something-fails).",
        "compact_cron": "When the deployed compaction runs, in UTC, or `none`.",
        "parent_pool": "The Prefect work pool of the parent flow.",
    },
    "targets.NAME": {
        "python": "An interpreter or an environment; by default opbench's own. With "
        "`requirements` or `build`, the new environment is made from this interpreter.",
        "env": "Environment variables for the installation and the probes. `PYTHONPATH` is "
        "relative to the settings file.",
        "threads": "Torch's thread count, in place of `timing.threads`.",
        "packages": "Distributions whose versions are recorded in rows and alerts. They count "
        "as part of the build even if the suite does not import them.",
        "checkouts": "Git checkouts, which are recorded and counted in the same way.",
        "requirements": "What pip installs: specifiers, wheels or git URLs. A source folder has "
        "no version to pin, so install it in `build`.",
        "index": "Pip's `--index-url`.",
        "extra_indexes": "Pip's `--extra-index-url`.",
        "pre": "Pip's `--pre`.",
        "build": "A shell command that [runs after each installation](targets.md#build-steps), "
        "with the new environment first on `PATH`.",
        "build_folder": "Where `build` runs. By default, the folder of the settings file.",
        "imports": "Modules to import before anything else, such as "
        "[a device's back end](gpus.md#other-accelerators).",
    },
    "cache": {
        "folder": "Holds installed environments, pip's downloads, kept copies of builds, and "
        "rows that are waiting for S3. By default, `~/.cache/opbench`.",
        "limit_gb": "The size above which entries are removed.",
    },
    "timing": {
        "processes": "The number of probes for each side in a wave. An accelerator gets at most 2.",
        "rounds": "The largest number of blocks that a probe times for a case in a wave.",
        "block_ms": "The length of a block.",
        "case_budget_s": "Once a side has spent this long on a case, the case gets no more than "
        "three rounds.",
        "threads": "Torch's thread count.",
        "cores": "The cores to time on; by default all that the process may use. If it is set, "
        "opbench runs nothing [on other cores](nightly.md#sharing-a-machine).",
        "lanes": "The largest number of cases that are [timed at once](method.md#lanes). By "
        "default, as many as fit.",
        "fix_allocator": "Tell the allocator to keep freed memory, which steadies the times.",
        "inspect": "Also record each case's [work, peak memory and output]"
        "(method.md#work-limits-and-memory).",
        "timeout_s": "The limit for one step: an import, an `init` with its warm-up, or a block.",
        "compile_timeout_s": "The limit for an `init` that compiles, and for reading a build's "
        "files.",
        "memory_limit_mb": "The limit on each probe's resident memory, not counting mapped "
        "files. By default, 80% of the free memory is divided among the probes of all lanes, "
        "and each gets at least 1024. That default respects a container's limit under cgroup v2.",
        "cuda_graphs": "Time kernels [with CUDA graphs](gpus.md#kernel-time-and-launch-time) "
        "where possible.",
        "l2_cache": "`warm` or `flushed`. By default [the L2 cache](gpus.md#the-l2-cache) is "
        "flushed in a ranking, and warm otherwise.",
        "lock_folder": "Holds the locks on cores and GPUs. It must be the same for all opbench "
        "processes of a machine.",
        "withheld": "[Secret variables](nightly.md#secrets) that no probe, installer or build "
        "step gets. The variables of the destinations are always withheld.",
        "writable": "Further compiler caches that [a timer script]"
        "(migrate.md#what-a-script-writes) may write to. Never name a folder that holds "
        "results: the script would overwrite them with invented times.",
        "unguarded_scripts": "Run timer scripts even where the system cannot refuse the writes "
        "of native code.",
    },
    "compare": {
        "threshold_percent": "The smallest change that counts. The flag is `--threshold`.",
        "thresholds": "Thresholds by operator, case name or pattern, such as "
        '`{ mm = 5, "conv*" = 10 }`. An exact name wins, and then the first pattern.',
        "launch_threshold_percent": "The smallest change that counts in [one case's launch time]"
        "(method.md#verdicts-on-an-accelerator).",
        "installation_bias_percent": "The standard deviation of the difference between "
        "[two installations of one build](method.md#the-bias-of-an-installation).",
        "memory_threshold_percent": "The smallest growth of peak memory that counts.",
        "tolerance": "[The error that an output may have](compare.md#stating-a-tolerance), in "
        "place of the bounds of its dtype. The flag is `--tolerance`.",
        "max_waves": "The largest number of waves for a case. It must be at least 3.",
        "budget_s": "The time allowed for the waves after the first, for each baseline.",
    },
    "report": {
        "threshold_percent": "The smallest change that makes a suspect in a series of fewer than "
        "8 results, or that starts a new series after a benchmark file is edited.",
        "site_url": "The address at which people reach the store's `site/` folder. Summaries "
        "link to the dashboard there.",
        "repository": "The repository that links to torch's commits lead to.",
    },
    "explain": {
        "budget_minutes": "The time that a shard may spend on it, for each baseline. 0 turns it "
        "off.",
    },
    "bisect": {
        "budget_minutes": "The time that a pool may spend on one night's alerts. 0 turns it off.",
    },
    "post.NAME": {
        "kind": "`slack`, `github`, `email` or `webhook`.",
        "operators": "Patterns. If there are any, the destination hears only of those operators, "
        "and only when one of their alerts opens, grows or is fixed, or they have a new suspect.",
        "tracks": "Patterns of the tracks to post. Set it, so that experiments are not posted.",
    },
    "post.NAME (slack)": {"url": "A secret: the address of an incoming webhook."},
    "post.NAME (github)": {
        "repository": "`owner/name`, for the issues. Under GitHub Actions the job gets the "
        "summary whether or not this is set.",
        "token": "A secret that may write issues and labels.",
        "api_url": "For GitHub Enterprise. By default `GITHUB_API_URL`, or else github.com's.",
        "label": "The label of new issues. opbench finds its issues by it, so leave it on them, "
        "and give each destination and store a label of its own.",
        "assignees": "The assignees of new issues.",
    },
    "post.NAME (email)": {
        "host": "The SMTP server.",
        "port": "By default 587 for `starttls`, 465 for `tls` and 25 for `none`.",
        "security": "`starttls`, `tls` or `none`. The variable `SSL_CERT_FILE` can name a "
        "private certificate authority.",
        "user": "The user to log in as, if the server needs one.",
        "password": "A secret: that user's password.",
        "sender": "The address that the mail comes from.",
        "to": "The addresses that it goes to.",
    },
    "post.NAME (webhook)": {
        "url": "A secret: the address to post to.",
        "token": "A secret that is sent as `Authorization: Bearer`.",
    },
    "schedules.NAME": {
        "cron": "When the runs are due, as five cron fields.",
        "timezone": "The time zone of `cron`, such as `Europe/Paris`.",
        **dict.fromkeys(["tag", "operators", "device", "mode", "track"], _AS_THE_SETTING),
        **dict.fromkeys(["target", "baseline", "deadline_hours"], _AS_THE_SETTING),
    },
    "pools.NAME": {
        "devices": "The devices whose cases the pool times. `*` is any accelerator.",
        "shards": "How many shards the pool's cases are split into. By default it follows from "
        "the workers that are online and the cases' durations.",
        "targets": "Tables like those under `[targets]`. Each replaces the target of the same "
        "name on this pool's workers.",
    },
    "query": {"memory_limit_mb": "The memory that a query may use."},
}

// The table of cases.

const verdictCell = (s) => html("span", { class: needsALook(s) ? "slower" : null }, needsALook(s) && "✕ ", verdict(s));
const changeCell = (s) => stacked([
  html("span", { class: tone(s) }, change(s)),
  ...otherChanges(s).map((own) => html("span", { class: "quiet" }, changeInWords(own)))]);

function limitCell(s) {
  if (!s.limit) return s.device === "cpu" && s.bound;
  return stacked([s.limit.words, s.limit.is_too_small && html("small", { class: "quiet" }, "too small")]);
}

function aboutTheLimit() {
  const caches = [...new Set(data.series.map((s) => s.l2_cache))].filter((cache) => cache);
  return joined([
    `Its bytes or FLOPs a second, as a share of the limit. ${data.about.limit}.`,
    caches.length && `This run's kernels were timed with a ${caches.join(" or ")} L2 cache. A kernel's share leaves its launch out.`,
    caches.length && "One that is “too small” moves too little data to come near the limit, and is sorted last.",
    "On the CPU, “dispatch” and “autograd” mean that the call is so small that its time is mostly torch's overhead.",
  ], " ");
}

// A column with `shown` is left out unless that holds for some case. A narrow screen has no `wide` column.
// Where space is short, the columns that are `underName` move below the case's name.
const COLUMNS = {
  case: {
    key: (s) => s.case_name,
    cell: (s) => html("a", { href: seriesAddress(s), "data-more": joined([s.direction, hasPools && s.pool], ", ") }, breakable(s.case_name)),
  },
  direction: { key: (s) => s.direction, underName: true },
  pool: { key: (s) => s.pool, underName: true, shown: () => hasPools },
  time: {
    key: (s) => s.total_us, cell: (s) => stacked(timesOf(s)), number: true, descending: true,
    means: () => joined(["A typical call in this run. A case that this run has not timed has none.",
      hasAccelerators && `${data.about.accelerators}. The order includes the launch.`], " "),
  },
  "other device": {
    cell: otherDeviceCell, number: true, wide: true, shown: (s) => pairsOf(s).length,
    means: () => "The same case on the other device in this run, and how the GPU compares with its launch included.",
  },
  change: {
    key: ratioOf, cell: changeCell, number: true, descending: true, shown: ratioOf,
    means: () => "Against the build that it was timed beside, or else its earlier times. Under an open alert: against its last good build.",
  },
  interval: {
    cell: (s) => html("span", { class: "quiet" }, interval(s)), number: true, wide: true, shown: interval,
    means: () => "Where the true change lies, with a confidence of 95% or more.",
  },
  verdict: {
    key: urgency, cell: verdictCell, descending: true,
    means: () => "▲ is a confirmed slowdown. △ is a suspect, which is not confirmed. ✕ marks a failure, another output, more memory or a creep.",
  },
  "of the limit": {
    key: (s) => (s.limit && !s.limit.is_too_small ? s.limit.percent : null), cell: limitCell, number: true, wide: true,
    shown: (s) => s.bound || s.limit, means: aboutTheLimit,
  },
  "last 30 runs": {
    cell: (s) => sparkline(s, hasAccelerators ? 100 : 130, 22), wide: true, shown: () => data.runs.length > 1,
    means: () => "Its levels, which leave the machine's noise out; or its times, if no two builds were timed side by side; or its launches, if those are what got slower.",
  },
};

const nothingCompared = () => !data.series.some(ratioOf) && html("p", { class: "note" },
  data.runs.length === 1 && data.runs[0] === data.run_id
    ? "This is the first run, so there are times and no changes yet. The next run is timed beside this one."
    : "This run has compared nothing, so there are no changes to show.");

function casesView(query, sort) {
  const series = matching(query);
  const [, minus, asked] = sort.match(/^(-?)(.*)/s);
  const by = COLUMNS[asked]?.key ? asked : "verdict";
  const columns = Object.entries(COLUMNS).filter(([, { shown }]) => !shown || data.series.some(shown));
  const kind = (name, { number, wide, underName }) => joined([name === "verdict" && name, number && "number", wide && "wide", underName && "under-name"], " ");
  const head = columns.map(([name, column]) => {
    const down = name === by ? !minus : column.descending;
    const onclick = () => {
      go({ sort: (down ? "-" : "") + name });
      document.querySelector("#cases [aria-sort] button").focus();
    };
    return html("th", { class: kind(name, column), title: column.means?.(), "aria-sort": name === by ? (minus ? "descending" : "ascending") : null },
      column.key ? html("button", { onclick }, name) : name);
  });
  const body = html("tbody");
  const foot = paged(sorted(series, COLUMNS[by].key, minus ? -1 : 1), 100, "case", body, (s) =>
    html("tr", {}, columns.map(([name, column]) => html("td", { class: kind(name, column) }, (column.cell ?? column.key)(s)))));
  const key = html("details", { class: "key", open: data.runs.length === 1 && innerWidth > 700 ? "" : null },
    html("summary", {}, "What the columns mean"),
    html("dl", {}, columns.filter(([, { means }]) => means).flatMap(([name, { means }]) => [html("dt", {}, name), html("dd", {}, means())])));
  return [nothingCompared(), key, html("table", { class: hasAccelerators ? "crowded" : null }, html("thead", {}, html("tr", {}, head)), body), foot, query && !series.length && whyNothingMatches(query)].filter((own) => own);
}

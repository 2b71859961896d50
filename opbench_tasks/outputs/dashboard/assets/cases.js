// The table of cases, and the search.

const searchWord = (text) => text.toLowerCase().replaceAll(/\s/g, "_");

// An operator's name finds that operator alone. With a * it is a part of a name like any other word.
function matching(query) {
  const alerted = new Map(data.alerts.map((alert) => [alert.alert_id, new Set(alert.series)]));
  const tests = query.toLowerCase().split(/\s+/).filter((word) => word).map((word) => {
    const [, field, value] = word.match(/^(family|pool):(.*)/) ?? [];
    if (field) return (s) => searchWord(s[field] ?? "") === value;
    if (alerted.has(word)) return (s) => alerted.get(word).has(s.id);
    if (data.series.some((s) => s.op.toLowerCase() === word)) return (s) => s.op.toLowerCase() === word;
    const piece = word.replaceAll("*", "");
    return (s) => (s.text ??= [s.case_name, s.op, s.direction, s.pool, s.testbed, verdict(s)].join(" ").toLowerCase()).includes(piece);
  });
  return data.series.filter((s) => tests.every((test) => test(s)));
}

const nearLimit = (s) => ["memory", "compute"].includes(s.bound) && `${s.limit_percent ?? 0}%`;
const verdictCell = (s) => html("span", { class: needsALook(s) ? "slower" : null }, needsALook(s) && "✕ ", verdict(s));

// A column with `shown` is left out where that holds for no case. A narrow screen has no `wide` one.
const COLUMNS = {
  case: {
    key: (s) => s.case_name,
    cell: (s) => html("a", { href: withState({ series: s.id }), "data-more": hasPools ? `${s.direction}, ${s.pool}` : s.direction }, s.case_name),
  },
  direction: { key: (s) => s.direction, wide: true },
  pool: { key: (s) => s.pool, wide: true, shown: () => hasPools },
  time: {
    key: (s) => s.median_us, cell: (s) => s.median_us && duration(s.median_us), number: true,
    means: "A typical call in this run. A case that this run has not timed has none.",
  },
  change: {
    key: ratioOf, cell: (s) => html("span", { class: tone(s) }, change(s)), number: true, shown: ratioOf,
    means: "Against the build that it was timed beside, or else its earlier times. Under an open alert: against its last good build.",
  },
  interval: {
    cell: (s) => html("span", { class: "quiet" }, interval(s)), number: true, wide: true, shown: interval,
    means: "Where the true change lies, with a confidence of 95% or more.",
  },
  verdict: { key: urgency, cell: verdictCell, means: "A suspect is not confirmed. ✕ marks a failure, another output, more memory or a creep." },
  "of the limit": {
    key: (s) => (nearLimit(s) ? s.limit_percent : null), cell: (s) => nearLimit(s) || s.bound, number: true, wide: true, shown: (s) => s.bound,
    means: "Its bytes or FLOPs a second, as a share of what this machine reaches in a plain copy or a matrix product. " +
      "It can pass 100%, since the machine's speed drifts and a kernel may beat a copy. " +
      "“dispatch” and “autograd” mean that the call is so small that its time is mostly torch's overhead.",
  },
  "last 30 runs": {
    cell: (s) => sparkline(s, 130, 22), wide: true, shown: () => data.runs.length > 1,
    means: "Its levels, which leave the machine's noise out; or its times, if no two builds were timed side by side.",
  },
};

const nothingCompared = () => !data.series.some(ratioOf) && html("p", { class: "note" },
  data.runs.length === 1 && data.runs[0] === data.run_id
    ? "This is the first run, so there are times and no changes yet. The next run is timed beside this one."
    : "This run has compared nothing, so there are no changes to show.");

function casesView(series, sort) {
  const [, minus, asked] = sort.match(/^(-?)(.*)/s);
  const by = COLUMNS[asked]?.key ? asked : "verdict";
  const columns = Object.entries(COLUMNS).filter(([, { shown }]) => !shown || data.series.some(shown));
  const kind = (name, { number, wide }) => [name === "verdict" && name, number && "number", wide && "wide"].filter((own) => own).join(" ");
  const head = columns.map(([name, column]) => {
    const down = name === by ? !minus : column.number || name === "verdict";
    const onclick = () => {
      go({ sort: (down ? "-" : "") + name });
      document.querySelector("#cases [aria-sort] button").focus();
    };
    return html("th", { class: kind(name, column), title: column.means, "aria-sort": name === by ? (minus ? "descending" : "ascending") : null },
      column.key ? html("button", { onclick }, name) : name);
  });
  const body = html("tbody");
  const foot = paged(sorted(series, COLUMNS[by].key, minus ? -1 : 1), 100, "case", body, (s) =>
    html("tr", {}, columns.map(([name, column]) => html("td", { class: kind(name, column) }, (column.cell ?? column.key)(s)))));
  const key = html("details", { class: "key", open: data.runs.length === 1 && innerWidth > 700 ? "" : null },
    html("summary", {}, "What the columns mean"),
    html("dl", {}, columns.filter(([, { means }]) => means).flatMap(([name, { means }]) => [html("dt", {}, name), html("dd", {}, means)])));
  return [nothingCompared(), key, html("table", {}, html("thead", {}, html("tr", {}, head)), body), foot].filter((own) => own);
}

// The alerts, the table of cases, the heat map and the panel of one series.

const STRONGEST = Math.log(1.2); // The change at which a cell has its full colour.

// Draws a first part of a long list, and more on request.
function paged(items, size, noun, into, draw) {
  const foot = html("p", { class: "more" });
  let shown = 0;
  const more = () => {
    into.append(...items.slice(shown, shown + size).map(draw));
    shown = Math.min(items.length, shown + size);
    size = Math.min(2 * size, 2000);
    const rest = shown < items.length;
    foot.replaceChildren(
      `${rest ? `${shown.toLocaleString("en")} of ` : ""}${count(items.length, noun)}`,
      rest ? html("button", { onclick: more }, "Show more") : "");
  };
  more();
  return foot;
}

function alertCard(alert, brief) {
  const text = html("div");
  text.innerHTML = alert.html; // Escaped when the page was written.
  const state = alert.state === "open" && alert.opened_run === data.run_id ? "new" : alert.state;
  text.firstChild.prepend(html("span", { class: `tag ${state === "new" ? "slower" : "quiet"}` }, state));
  const worst = seriesById.get(alert.series[0]);
  const onclick = () => part("search").scrollIntoView();
  return html("article", {}, text, brief !== true && worst && html("aside", {},
    html("a", { href: `#series=${worst.id}`, "aria-label": "Its largest case" }, sparkline(worst, 220, 64)),
    html("a", { href: `#view=cases&q=${alert.alert_id}`, onclick }, `Show its ${count(alert.series.length, "case")}`)));
}

function alertsView() {
  const open = data.alerts.filter((alert) => ["open", "muted"].includes(alert.state));
  const rank = (alert) => (alert.state === "muted" ? 2 : alert.opened_run === data.run_id ? 0 : 1);
  const list = html("div");
  const foot = paged(open.toSorted((a, b) => rank(a) - rank(b)), 3, "open alert", list, alertCard);
  return open.length ? [html("h2", {}, "Open alerts"), list, open.length > 3 ? foot : ""] : [];
}

// What needs a look comes first: failures, confirmed slowdowns, suspects, and then the rest.
function urgency(series) {
  if (!series.verdict) return null;
  const rank = /failing|missing/.test(series.verdict) || series.output_change ? 3 : series.verdict === "slower" ? 1 + series.confirmed : 0;
  return 100 * rank + Math.log(series.ratio ?? 1);
}

const nearLimit = (s) => ["memory", "compute"].includes(s.bound) && `${s.limit_percent}%`;

function meaning(s) {
  const parts = [
    s.gb_per_s && `${s.gb_per_s} GB/s`, s.gflop_per_s && `${s.gflop_per_s} GFLOP/s`,
    nearLimit(s) ? `${nearLimit(s)} of the ${s.bound} limit` : s.bound && `bound by ${s.bound}`,
    s.peak_bytes && `${s.peak_bytes.toLocaleString("en")} bytes at its peak`, s.memory_change, s.output_change];
  return parts.filter((part) => part).join(" · ");
}

const COLUMNS = {
  case: { key: (s) => s.case_name, cell: (s) => html("a", { href: withState({ series: s.id }) }, s.case_name) },
  direction: { key: (s) => s.direction },
  pool: { key: (s) => s.pool },
  time: { key: (s) => s.median_us, cell: (s) => s.median_us && duration(s.median_us), number: true },
  change: { key: (s) => s.ratio, cell: (s) => html("span", { class: tone(s) }, change(s)), number: true },
  interval: { cell: (s) => html("span", { class: "quiet" }, interval(s)), number: true },
  verdict: { key: urgency, cell: verdict },
  "of the limit": { key: (s) => (nearLimit(s) ? s.limit_percent : null), cell: (s) => nearLimit(s) || s.bound, number: true },
  "last 30 runs": { cell: (s) => sparkline(s, 130, 22) },
};

function sorted(series, key, sign) {
  const names = new Intl.Collator("en", { numeric: true });
  const order = (a, b) => (typeof a === "string" ? names.compare(a, b) : a - b);
  const keyed = series.map((s) => [key(s), s]);
  keyed.sort(([a], [b]) => (a == null || b == null ? (a == null) - (b == null) : sign * order(a, b)));
  return keyed.map(([, s]) => s);
}

function casesView(series, sort) {
  const [, minus, asked] = sort.match(/^(-?)(.*)/s);
  const by = COLUMNS[asked]?.key ? asked : "verdict";
  const columns = Object.entries(COLUMNS);
  const head = columns.map(([name, { key, number }]) => {
    const down = name === by ? !minus : number || name === "verdict";
    const onclick = () => go({ sort: (down ? "-" : "") + name });
    return html("th", { class: number && "number", "aria-sort": name === by ? (minus ? "descending" : "ascending") : null },
      key ? html("button", { onclick }, name) : name);
  });
  const body = html("tbody");
  const foot = paged(sorted(series, COLUMNS[by].key, minus ? -1 : 1), 100, "case", body, (s) =>
    html("tr", {}, columns.map(([, { key, cell, number }]) => html("td", { class: number && "number" }, (cell ?? key)(s)))));
  return [html("table", {}, html("thead", {}, html("tr", {}, head)), body), foot];
}

function shade(ratio, sure) {
  const share = Math.min(1, Math.abs(Math.log(ratio)) / STRONGEST) * (sure ? 100 : 30);
  return `background: color-mix(in srgb, var(--${ratio > 1 ? "slower" : "faster"}-fill) ${share}%, var(--page))`;
}

function elements(series) {
  const shapes = [...(series.inputs ?? "").matchAll(/\[([\d,]+)\]/g)];
  return shapes.reduce((sum, [, sizes]) => sum + sizes.split(",").reduce((a, b) => a * b, 1), 0);
}

function mapView(series) {
  const rows = new Map();
  for (const s of series.filter((s) => s.ratio)) {
    const key = JSON.stringify([s.op, s.direction, s.pool, s.device]);
    if (!rows.has(key)) rows.set(key, []);
    rows.get(key).push(s);
  }
  const cell = (s) => {
    const shape = s.case_name.replace(`${s.op}_`, "").replace(`_${s.device}`, "");
    const title = `${s.case_name}: ${verdict(s)} ${interval(s)}`;
    const style = shade(s.ratio, s.verdict !== "inconclusive");
    return html("a", { class: tone(s) ? "cell moved" : "cell", href: withState({ series: s.id }), title, style },
      html("small", {}, shape), change(s) + (s.verdict === "inconclusive" ? " ?" : ""));
  };
  const body = html("tbody");
  const worst = (row) => row.reduce((most, s) => Math.max(most, urgency(s)), -Infinity);
  const foot = paged(sorted([...rows.values()], worst, -1), 30, "row", body, (row) =>
    html("tr", {},
      html("th", { scope: "row" }, html("b", {}, row[0].op), `${row[0].direction}, ${row[0].pool}`),
      html("td", {}, html("div", { class: "cells" }, sorted(row, elements, 1).map(cell)))));
  const legend = html("div", { class: "legend" },
    [1 / 1.2, 0.91, 1, 1.1, 1.2].map((r) => html("span", { class: "cell", style: shade(r, true) }, percent(r))),
    html("span", { class: "quiet" }, "Each operator's shapes, from small to large, against the baseline. ▲ slower, ▼ faster, ? inconclusive."));
  return [legend, html("table", {}, body), foot];
}

function seriesView(series) {
  const close = html("button", { onclick: () => go({ series: null }) }, "Close");
  if (!series) return [html("header", {}, `No such series in the last ${count(data.runs.length, "run")}.`, close)];
  const alerts = data.alerts.filter((alert) => alert.series.includes(series.id));
  const reading = html("output");
  const changes = buildChanges(series).toReversed();
  const where = [series.direction, series.inputs, series.testbed, count(series.threads, "thread")];
  return [
    html("header", {}, html("h2", {}, series.case_name), close),
    html("p", { class: "quiet" }, where.filter((part) => part).join(" · ")),
    html("p", {}, html("span", { class: tone(series) }, `${change(series)} ${verdict(series)}`),
      interval(series) && ` (${interval(series)})`,
      series.baseline && ` beside ${series.baseline}`, series.reason && `: ${series.reason}`),
    html("p", { class: "quiet" }, meaning(series)),
    ...(changes.length ? [
      chart(series, alerts, (text) => (reading.textContent = text)),
      reading,
      html("p", { class: "quiet" }, `Blue band: the noise from run to run, from ${FEWEST_FOR_A_BAND} runs on. ◆ a new build. Shaded: under an alert. The page's address links to this series.`),
      html("details", {}, html("summary", {}, count(changes.length, "build")),
        html("ul", {}, changes.map(({ night, build }) => html("li", {}, `${moment(data.runs[night])}  ${build}`)))),
    ] : []),
    ...variantsView(series),
    ...alerts.map((alert) => alertCard(alert, true)),
  ];
}

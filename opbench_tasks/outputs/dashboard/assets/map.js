// The heat map.

const STRONGEST = Math.log(1.2); // The change at which a cell has its full colour.

function shade(ratio, sure) {
  const share = Math.min(1, Math.abs(Math.log(ratio)) / STRONGEST) * (sure ? 100 : 30);
  return `background: color-mix(in srgb, var(--${ratio > 1 ? "slower" : "faster"}-fill) ${share}%, var(--page))`;
}

function elements(series) {
  const shapes = [...(series.inputs ?? "").matchAll(/\[([\d,]+)\]/g)];
  return shapes.reduce((sum, [, sizes]) => sum + sizes.split(",").reduce((a, b) => a * b, 1), 0);
}

function mapCell(s) {
  const shape = s.case_name.replace(`${s.op}_`, "").replace(`_${s.device}`, "");
  const isSure = s.alerted_ratio ? isStillSlower(s) : s.verdict !== "inconclusive";
  const style = shade(isWrong(s) ? 1 : ratioOf(s) ?? 1, isSure);
  const figure = ratioOf(s) ? change(s) + (isSure ? "" : " ?") : s.median_us && duration(s.median_us);
  const marks = [...(s.median_us ? [] : [s.verdict]), ...marksOf(s)].join(", ");
  const kind = ["cell", tone(s) && "moved", needsALook(s) && "marked"].filter((own) => own).join(" ");
  return html("a", { class: kind, href: withState({ series: s.id }), title: `${s.case_name}: ${verdict(s)} ${interval(s)}`, style },
    html("small", {}, shape), figure, marks && html("span", {}, needsALook(s) && "✕ ", marks));
}

function mapView(series) {
  const shown = series.filter((s) => s.verdict && s.verdict !== "skipped");
  const rows = Map.groupBy(shown, (s) => JSON.stringify([s.op, s.direction, s.pool, s.device]));
  const body = html("tbody");
  const worst = (row) => row.reduce((most, s) => Math.max(most, urgency(s)), -Infinity);
  const foot = paged(sorted([...rows.values()], worst, -1), 30, "row", body, (row) =>
    html("tr", {},
      html("th", { scope: "row" }, html("b", {}, row[0].op), row[0].direction, hasPools && `, ${row[0].pool}`),
      html("td", {}, html("div", { class: "cells" }, sorted(row, elements, 1).map(mapCell)))));
  const legend = html("div", { class: "legend" },
    [1 / 1.2, 0.91, 1, 1.1, 1.2].map((r) => html("span", { class: "cell", style: shade(r, true) }, percent(r))),
    html("span", { class: "quiet" }, "Each operator's shapes, from small to large, against the baseline, or under an alert against the last good build. ▲ slower, ▼ faster, ? inconclusive."));
  return [nothingCompared() || legend, html("table", {}, body), rows.size ? foot : html("p", { class: "more" }, "No case of this run fits.")];
}

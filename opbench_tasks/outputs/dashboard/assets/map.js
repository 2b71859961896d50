// The heat map.

const STRONGEST = Math.log(1.2); // The change at which a cell has its full colour.

function shade(ratio, sure) {
  const share = Math.min(1, Math.abs(Math.log(ratio)) / STRONGEST) * (sure ? 100 : 30);
  return `background-color: color-mix(in srgb, var(--${ratio > 1 ? "slower" : "faster"}-fill) ${share}%, var(--page))`;
}

// Only a confirmed change has its full colour. A suspect is also hatched, and says that it is one.
function mapCell(s, where) {
  const isOpen = s.alerted ? !isStillSlower(s) : s.verdict === "inconclusive" && !isSuspect(s);
  const isUnconfirmed = s.alerted ? false : isSuspect(s) || (s.verdict === "faster" && !s.confirmed);
  const style = shade(isWrong(s) ? 1 : ratioOf(s) ?? 1, !(isOpen || isUnconfirmed || s.accepted));
  const figures = ratioOf(s) ? [change(s) + (isOpen ? " ?" : ""), ...otherChanges(s).map((own) => changeInWords(own))] : timesOf(s);
  const words = joined([!s.now && s.verdict, isUnconfirmed && "suspect", ...marksOf(s), s.accepted && "accepted"], ", ");
  const kind = joined(["cell", isUnconfirmed ? "unconfirmed" : tone(s) && "moved", needsALook(s) && "marked"], " ");
  return html("a", { class: kind, href: seriesAddress(s), title: `${s.case_name}: ${verdict(s)} ${interval(s)}`, style },
    where && html("small", {}, where), stacked(figures), words && html("span", { class: "words" }, needsALook(s) && "✕ ", words));
}

// Each shape is a column with a place for each device and pool, so that their cells line up.
function mapRow(row) {
  const whereOf = (s) => joined([hasAccelerators && s.device, hasPools && s.pool], ", ");
  const places = [...new Set(sorted(row, (s) => `${s.device === "cpu" ? 0 : 1}${whereOf(s)}`, 1).map(whereOf))];
  const shapes = [...Map.groupBy(row, (s) => s.shape ?? s.id).values()];
  const columns = sorted(shapes, (own) => Math.max(...own.map((s) => s.elements ?? 0)), 1).map((own) =>
    html("div", { class: "shape", style: `grid-row: span ${places.length + 1}` },
      html("small", {}, breakable((own[0].shape_name ?? own[0].case_name).replace(`${own[0].op}_`, "").replace(/^_/, ""))),
      places.map((place) => {
        const series = own.find((s) => whereOf(s) === place);
        return series ? mapCell(series, place) : html("span");
      })));
  return html("tr", {},
    html("th", { scope: "row" }, html("b", {}, breakable(row[0].op)), row[0].direction),
    html("td", {}, html("div", { class: "cells" }, columns)));
}

function mapView(query) {
  const series = matching(query);
  const shown = series.filter((s) => s.verdict && s.verdict !== "skipped");
  const rows = Map.groupBy(shown, (s) => JSON.stringify([s.op, s.direction]));
  const body = html("tbody");
  const worst = (row) => row.reduce((most, s) => Math.max(most, urgency(s)), -Infinity);
  const foot = paged(sorted([...rows.values()], worst, -1), 30, "row", body, mapRow);
  const legend = html("div", { class: "legend" },
    [1 / 1.2, 0.91, 1, 1.1, 1.2].map((r) => html("span", { class: "cell", style: shade(r, true) }, percent(r))),
    html("span", { class: "cell unconfirmed", style: shade(1.2, false) }, "suspect"),
    html("span", { class: "quiet" }, "Each operator's shapes, from small to large, against the baseline, or under an alert against the last good build. ▲ slower, △ suspect, ▼ faster, ? inconclusive."));
  const nothing = query && !series.length ? whyNothingMatches(query) : html("p", { class: "more" }, "No case of this run fits.");
  return [nothingCompared() || legend, html("table", {}, body), rows.size ? foot : nothing];
}

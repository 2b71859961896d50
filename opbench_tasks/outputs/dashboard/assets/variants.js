// The variants of one case, together.

const DASHES = ["none", "6 3", "2 3", "9 3 2 3"];

function variantsView(series) {
  const all = data.series.filter((s) => s.siblings && s.siblings === series.siblings).toSorted((a, b) => a.place - b.place);
  if (all.length < 2) return [];
  const [width, height] = [600, 130];
  const lines = all.map((s) => pointsOf(s, "times").map((p) => ({ night: p.night, step: p.step + 1000 * Math.log(s.least_us) })));
  const { y } = heights(lines.flat().map((p) => p.step), 6, height - 6);
  const x = (night) => ((night + 0.5) * width) / data.runs.length;
  const look = (n) => ({ class: `line variant-${n % 4}`, "stroke-dasharray": DASHES[n % 4] });
  const rows = all.map((s, n) => html("tr", { "aria-current": s === series },
    html("td", {}, svg("svg", { width: 30, height: 8 }, svg("polyline", { ...look(n), points: "0,4 30,4" }))),
    html("td", {}, html("a", { href: withState({ series: s.id }), onclick: inPlace({ series: s.id }) }, s.variant)),
    html("td", { class: "number" }, s.median_us && duration(s.median_us)),
    html("td", { class: "number" }, n > 0 && s.median_us && all[0].median_us && `${(all[0].median_us / s.median_us).toFixed(2)}×`)));
  return [html("section", { class: "variants" },
    html("h3", {}, "Its variants"),
    svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Each variant's time, by run" },
      lines.flatMap((points, n) => [
        svg("polyline", { ...look(n), points: polyline(points.map((p) => [x(p.night), y(p.step)])) }),
        ...points.slice(-1).map((p) => svg("circle", { class: `variant-${n % 4}`, cx: x(p.night), cy: y(p.step), r: 2 })),
      ])),
    html("table", {}, html("tbody", {}, rows)),
    html("p", { class: "quiet" }, "These speed-ups are ratios of times, not taken side by side. opbench rank gives intervals, and checks the outputs."))];
}

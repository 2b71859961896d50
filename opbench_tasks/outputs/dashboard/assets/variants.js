// The variants of one case, together.

// Seven colours and five patterns share no divisor, so the first 35 variants all look different.
const COLOURS = ["var(--text)", "var(--faster)", "var(--slower)", "light-dark(#007a5a, #4fd1a5)",
  "light-dark(#9b2f8f, #eb9be0)", "light-dark(#7a6a00, #d9cb52)", "var(--quiet)"];
const DASHES = ["none", "6 3", "2 3", "9 3 2 3", "12 6"];
const variantLook = (n) => ({ class: "line", style: `stroke: ${COLOURS[n % COLOURS.length]}`, "stroke-dasharray": DASHES[n % DASHES.length] });

function variantsChart(all, width) {
  const lines = all.map((s) => pointsOf(s, "times"));
  if (!lines.flat().length) return "";
  const first = Math.min(...lines.flat().map((p) => p.night));
  const { x, y, axes } = frame(lines.flat().map((p) => p.step), first, width, 180, timeLabel);
  const kinds = joined([...new Set(all.map((s) => kindAt(s, Infinity)))], " or ");
  const title = `Each variant's ${named(kinds, "time")}, by run`;
  return svg("svg", { width, height: 180, role: "img", "aria-label": title },
    axes, svg("text", { x: 0, y: 12 }, title),
    lines.flatMap((points, n) => [
      svg("polyline", { ...variantLook(n), points: polyline(points.map((p) => [x(p.night), y(p.step)])) }),
      ...points.slice(-1).map((p) => svg("circle", { ...variantLook(n), "stroke-dasharray": null, cx: x(p.night), cy: y(p.step), r: 2.5 })),
    ]));
}

// Like `opbench rank`, it compares kernels. Two times of different kinds have no ratio.
function speedUp(series, reference) {
  const [[kind, us], [referenceKind, referenceUs]] = [series, reference].map((s) => s.now?.[0] ?? []);
  return series !== reference && us && referenceUs && kind === referenceKind && named(kind, `${(referenceUs / us).toFixed(2)}×`);
}

function variantsView(series, width) {
  const all = data.series.filter((s) => s.siblings && s.siblings === series.siblings).toSorted((a, b) => a.place - b.place);
  if (all.length < 2) return [];
  const rows = all.map((s, n) => html("tr", { "aria-current": s === series },
    html("td", {}, svg("svg", { width: 30, height: 8 }, svg("polyline", { ...variantLook(n), points: "0,4 30,4" }))),
    html("td", {}, html("a", { href: withState({ series: s.id }), onclick: inPlace({ series: s.id }) }, breakable(s.variant))),
    html("td", { class: "number" }, stacked(timesOf(s))),
    html("td", { class: "number" }, speedUp(s, all[0]))));
  return [html("section", { class: "variants" },
    html("h3", {}, "Its variants"),
    variantsChart(all, width),
    html("table", {}, html("tbody", {}, rows)),
    html("p", { class: "quiet" }, "These speed-ups are ratios of times that were not taken side by side. opbench rank gives intervals, and checks the outputs."))];
}

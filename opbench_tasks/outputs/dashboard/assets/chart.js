// A series as a sparkline, and as a chart. Both have a logarithmic scale.

const FEWEST_FOR_A_BAND = 5;

// `step` is in thousandths of a natural logarithm above the series' least time.
const pointsOf = (series) =>
  series.steps.map((step, night) => ({ night, step })).filter((p) => p.step !== data.no_time);
const timeAt = (series, step) => series.least_us * Math.exp(step / 1000);
const polyline = (pairs) => pairs.map((pair) => pair.map((n) => n.toFixed(1))).join(" ");

// The range is at least 10%, so that a quiet series looks quiet.
function heights(steps, top, bottom) {
  const [least, most] = [Math.min(...steps), Math.max(...steps)];
  const span = Math.max(most - least, 100);
  const low = (least + most - span) / 2;
  return { low, span, y: (step) => bottom - ((step - low) / span) * (bottom - top) };
}

function sparkline(series, width, height) {
  const points = pointsOf(series).slice(-30);
  const { y } = heights(points.map((p) => p.step), 3, height - 3);
  const pairs = points.map((p, n) => [(width * (n + 1)) / points.length - 3, y(p.step)]);
  const last = pairs.at(-1);
  return svg("svg", { width, height, "aria-hidden": true },
    svg("polyline", { class: "line", points: polyline(pairs) }),
    last && svg("circle", { class: "dot", cx: last[0], cy: last[1], r: 2.2 }));
}

// Two standard deviations around the median of seven nights. The deviation comes from the
// differences between neighbours, which a step hardly moves.
function noiseBand(points) {
  if (points.length < FEWEST_FOR_A_BAND) return [];
  const jumps = points.slice(1).map((p, n) => Math.abs(p.step - points[n].step));
  const half = (2 * 1.4826 * median(jumps)) / Math.SQRT2;
  return points.map(({ night }, n) => {
    const level = median(points.slice(Math.max(0, n - 3), n + 4).map((p) => p.step));
    return { night, low: level - half, high: level + half };
  });
}

function buildChanges(series) {
  const builds = data.builds[series.pool] ?? {};
  const nights = pointsOf(series).map(({ night }) => ({ night, build: builds[night] }));
  return nights.filter(({ build }, n) => build !== nights[n - 1]?.build);
}

function chart(series, alerts, tell) {
  const [width, height, left, top, bottom] = [960, 310, 64, 24, 270];
  const points = pointsOf(series);
  const band = noiseBand(points);
  const first = points[0].night;
  const pitch = (width - left) / (data.runs.length - first);
  const x = (night) => left + (night - first + 0.5) * pitch;
  const all = [...points.map((p) => p.step), ...band.flatMap((b) => [b.low, b.high])];
  const { low, span, y } = heights(all, top + 10, bottom - 10);
  const tall = (from, to, more) =>
    svg("rect", { x: x(from - 0.5), width: (to - from) * pitch, y: top, height: bottom - top, ...more });

  const grid = [0, 1, 2, 3, 4].map((n) => low + (span * n) / 4).flatMap((step) => [
    svg("line", { class: "grid", x1: left, x2: width, y1: y(step), y2: y(step) }),
    svg("text", { x: left - 8, y: y(step) + 4, "text-anchor": "end" }, duration(timeAt(series, step))),
  ]);
  const every = Math.ceil(130 / pitch);
  const label = day(data.runs[first]) === day(data.runs.at(-1)) ? moment : day;
  const dates = data.runs.map((run, night) => night >= first && (night - first) % every === 0 &&
    svg("text", { x: Math.min(x(night), width - 45), y: height - 6, "text-anchor": "middle" }, label(run)));
  const marks = alerts.flatMap((alert) => {
    const nightOf = (run) => (run ? Math.max(first, data.runs.filter((r) => r < run).length) : data.runs.length);
    const [from, to] = [nightOf(alert.opened_run), nightOf(alert.closed_run)];
    const edge = x(from - 0.5);
    return from < to ? [
      tall(from, to, { class: "alerted" }),
      svg("line", { class: "opened", x1: edge, x2: edge, y1: top, y2: bottom }),
      svg("text", { class: "slower", x: Math.min(edge, width - 110), y: top - 7 }, `▲ alert ${alert.alert_id}`),
    ] : [];
  });
  const outline = [
    ...band.map((b) => [x(b.night), y(b.high)]),
    ...band.toReversed().map((b) => [x(b.night), y(b.low)]),
  ];
  const describe = ({ night, step }) => () =>
    tell(`${moment(data.runs[night])} UTC · ${duration(timeAt(series, step))} · ${data.builds[series.pool]?.[night] ?? ""}`);
  describe(points.at(-1))();
  return svg("svg", { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Time per call, by run" },
    grid, dates, marks,
    band.length && svg("polygon", { class: "band", points: polyline(outline) }),
    buildChanges(series).map(({ night }) =>
      svg("path", { class: "build", d: `M${x(night)} ${bottom + 4}l3 5l-3 5l-3 -5z` })),
    svg("polyline", { class: "line", points: polyline(points.map((p) => [x(p.night), y(p.step)])) }),
    points.map((p) => svg("circle", { class: "dot", cx: x(p.night), cy: y(p.step), r: pitch > 12 ? 3 : 1.8 })),
    points.map((p) => tall(p.night, p.night + 1, { class: "night", onpointerenter: describe(p) })));
}

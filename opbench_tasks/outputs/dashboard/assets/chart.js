// A series as a sparkline, and as a chart. Both have a logarithmic scale.

// A `step` is in thousandths of a natural logarithm: of a level, or above the series' least time.
const pointsOf = (series, line) =>
  series[line].map((step, night) => ({ night, step, margin: line === "levels" ? series.margins[night] : 0 }))
    .filter((point) => point.step !== data.no_value);
// Levels would hide a last run that was timed beside no other build.
const lastNight = (series) => series.times.findLastIndex((step) => step !== data.no_value);
const usualLine = (series) => (series.levels && series.levels[lastNight(series)] !== data.no_value ? "levels" : "times");
const factor = (step) => Math.exp(step / 1000);
const polyline = (pairs) => pairs.map((pair) => pair.map((n) => n.toFixed(1))).join(" ");
const buildOf = (series, night) => data.builds[series.pool]?.[night] ?? [];

// The range is at least 10%, so that a quiet series looks quiet.
function heights(steps, top, bottom) {
  const [least, most] = [Math.min(...steps), Math.max(...steps)];
  const span = Math.max(most - least, 100);
  const low = (least + most - span) / 2;
  return { low, span, y: (step) => bottom - ((step - low) / span) * (bottom - top) };
}

// Its dot is this run's, so a series that this run has not timed has none.
function sparkline(series, width, height) {
  const shown = Math.min(30, data.runs.length);
  const first = data.runs.length - shown;
  const points = pointsOf(series, usualLine(series)).filter((p) => p.night >= first);
  const { y } = heights(points.map((p) => p.step), 3, height - 3);
  const pairs = points.map((p) => [3 + ((width - 6) * (p.night - first)) / Math.max(1, shown - 1), y(p.step)]);
  const last = data.runs[points.at(-1)?.night] === data.run_id && pairs.at(-1);
  return svg("svg", { width, height, "aria-hidden": true },
    svg("polyline", { class: "line", points: polyline(pairs) }),
    last && svg("circle", { class: "dot", cx: last[0], cy: last[1], r: 2.2 }));
}

function buildChanges(series) {
  const nights = pointsOf(series, "times").map(({ night }) => ({ night, build: buildOf(series, night) }));
  return nights.filter(({ build }, n) => n === 0 || build[0] !== nights[n - 1].build[0]);
}

function reading(series, night, alerts) {
  const level = series.levels?.[night];
  const margin = series.margins?.[night];
  const within = margin > 0 ? ` (${between(factor(level - margin), factor(level + margin))})` : "";
  return [
    `${moment(data.runs[night])} UTC`,
    duration(series.least_us * factor(series.times[night])),
    series.levels && level !== data.no_value && `level ${percent(factor(level))}${within}`,
    buildOf(series, night)[1],
    series.seams[night],
    ...alerts.filter((alert) => alert.opened_run === data.runs[night]).map((alert) => `alert ${alert.alert_id}`),
  ].filter((part) => part).join(" · ");
}

// It is drawn at its real size, so that its labels keep theirs.
function chart(series, line, alerts, width, tell) {
  const [height, left, top, bottom] = [290, 58, 24, 250];
  const points = pointsOf(series, line);
  const first = points[0].night;
  const pitch = (width - left) / (data.runs.length - first);
  const x = (night) => left + (night - first + 0.5) * pitch;
  const { low, span, y } = heights(points.flatMap((p) => [p.step - p.margin, p.step + p.margin]), top + 10, bottom - 10);
  const tall = (from, to, more) =>
    svg("rect", { x: x(from - 0.5), width: (to - from) * pitch, y: top, height: bottom - top, ...more });
  const upright = (night, kind) => svg("line", { class: kind, x1: x(night), x2: x(night), y1: top, y2: bottom });

  const label = (step) => (line === "levels" ? percent(factor(step)) : duration(series.least_us * factor(step)));
  const grid = [0, 1, 2, 3, 4].map((n) => low + (span * n) / 4).flatMap((step) => [
    svg("line", { class: "grid", x1: left, x2: width, y1: y(step), y2: y(step) }),
    svg("text", { x: left - 8, y: y(step) + 4, "text-anchor": "end" }, label(step)),
  ]);
  const every = Math.ceil(130 / pitch);
  const when = day(data.runs[first]) === day(data.runs.at(-1)) ? (run) => moment(run).slice(5) : day;
  const dates = data.runs.map((run, night) => night >= first && (night - first) % every === 0 && x(night) < width - 32 &&
    svg("text", { x: x(night), y: height - 6, "text-anchor": "middle" }, when(run)));
  const nightOf = (run) => (run ? Math.max(first, data.runs.filter((r) => r < run).length) : data.runs.length);
  let free = -Infinity; // Where the last label ends.
  const marks = sorted(alerts, (alert) => alert.opened_run, 1).flatMap((alert) => {
    const [from, to] = [nightOf(alert.opened_run), nightOf(alert.closed_run)];
    const at = Math.min(x(from - 0.5), width - 110);
    if (from >= to) return [];
    const name = at >= free && svg("text", { class: "slower", x: at, y: top - 7 }, `▲ alert ${alert.alert_id}`);
    if (name) free = at + 110;
    return [tall(from, to, { class: "alerted" }), upright(from - 0.5, "opened"), name];
  });
  const outline = [
    ...points.map((p) => [x(p.night), y(p.step + p.margin)]),
    ...points.toReversed().map((p) => [x(p.night), y(p.step - p.margin)]),
  ];

  const cursor = svg("circle", { class: "cursor", r: 6 });
  let chosen;
  const choose = (number) => {
    chosen = Math.max(0, Math.min(points.length - 1, number));
    const { night, step } = points[chosen];
    const words = reading(series, night, alerts);
    fill(cursor, { cx: x(night), cy: y(step) }, []);
    fill(picture, { "aria-valuenow": chosen + 1, "aria-valuetext": words }, []);
    tell(words);
  };
  const onkeydown = (event) => {
    const to = { ArrowLeft: chosen - 1, ArrowRight: chosen + 1, Home: 0, End: Infinity }[event.key];
    if (to === undefined) return;
    event.preventDefault();
    choose(to);
  };
  const name = `${line === "levels" ? "Level" : "Time per call"}, by run`;
  const picture = svg("svg",
    { class: "chart", width, height, tabindex: 0, role: "slider", "aria-label": name, "aria-valuemin": 1, "aria-valuemax": points.length, onkeydown },
    grid, dates, marks,
    line === "levels" && svg("polygon", { class: "band", points: polyline(outline) }),
    Object.keys(series.seams).map((night) => upright(night - 0.5, "seam")),
    buildChanges(series).map(({ night }) =>
      svg("path", { class: "build", d: `M${x(night)} ${bottom + 4}l3 5l-3 5l-3 -5z` })),
    svg("polyline", { class: "line", points: polyline(points.map((p) => [x(p.night), y(p.step)])) }),
    points.map((p) => svg("circle", { class: "dot", cx: x(p.night), cy: y(p.step), r: pitch > 12 ? 3 : 1.5 })),
    cursor,
    points.map((p, n) => tall(p.night, p.night + 1, { class: "night", onpointerenter: () => choose(n) })));
  choose(Infinity);
  return picture;
}

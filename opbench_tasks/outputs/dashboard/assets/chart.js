// A series as a sparkline, and as a chart. Both have a logarithmic scale.
// A series has up to three lines: its `levels`, its `times`, and on an accelerator its `launches`.

// A `step` is in thousandths of the natural logarithm of a level, or of a time in µs.
function pointsOf(series, line) {
  if (line !== "levels") return series[line].flatMap((us, night) => (us ? { night, step: 1000 * Math.log(us), margin: 0 } : []));
  return series.levels.flatMap((step, night) => (step === data.no_value ? [] : { night, step, margin: series.margins[night] }));
}

// Levels follow the kernel, so they would hide a slower launch. They would also hide a last run that has no level.
function usualLine(series) {
  if (series.launches && tone(series) && changeOf(series)?.kind === "launch") return "launches";
  return hasLastLevel(series) ? "levels" : "times";
}
const hasLastLevel = (series) => series.levels && series.levels[series.times.findLastIndex((us) => us)] !== data.no_value;

// Says what `times` holds in that run: on an accelerator the kernel, or the launch of a case that has no kernel.
const kindAt = (series, night) => Object.entries(series.kinds ?? {}).findLast(([from]) => Number(from) <= night)?.[1] ?? "";
const factor = (step) => Math.exp(step / 1000);
const timeLabel = (step) => duration(factor(step) < 1000 ? Number(factor(step).toPrecision(3)) : Math.round(factor(step)));
const polyline = (pairs) => pairs.map((pair) => pair.map((n) => n.toFixed(1))).join(" ");
const buildOf = (series, night) => data.builds[series.pool]?.[night] ?? [];

// The range is at least 10%, so that a quiet series looks quiet.
function heights(steps, top, bottom) {
  const [least, most] = [Math.min(...steps), Math.max(...steps)];
  const span = Math.max(most - least, 100);
  const low = (least + most - span) / 2;
  return { low, span, y: (step) => bottom - ((step - low) / span) * (bottom - top) };
}

// The dot marks this run, so a series that this run has not timed has none.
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

// What the panel says of one run.
function reading(series, night, alerts) {
  const [level, margin, launch] = [series.levels, series.margins, series.launches].map((line) => line?.[night]);
  const within = margin > 0 ? ` (${between(factor(level - margin), factor(level + margin))})` : "";
  const stored = [[kindAt(series, night), series.times[night]], ...(launch ? [["launch", launch]] : [])];
  // Two pools of one testbed share a line, and each has a time of its own in this run.
  const times = timesOf(series, (data.runs[night] === data.run_id && series.now) || stored);
  return joined([
    `${moment(data.runs[night])} UTC`,
    times.join(", "),
    series.levels && level !== data.no_value && named(kindAt(series, night), `level ${percent(factor(level))}${within}`),
    buildOf(series, night)[1],
    series.seams[night],
    ...alerts.filter((alert) => alert.opened_run === data.runs[night]).map((alert) => `alert ${alert.alert_id}`),
    ...(data.notes[night] ?? []).map((note) => `✎ ${note}`),
  ], " · ");
}

// The scales and the axes of a chart that runs from the night `first` to the last one.
function frame(steps, first, width, height, label) {
  const [top, bottom] = [24, height - 40];
  const { low, span, y } = heights(steps, top + 10, bottom - 10);
  const ticks = [0, 1, 2, 3, 4].map((n) => low + (span * n) / 4);
  const left = 12 + 6.5 * Math.max(...ticks.map((step) => label(step).length));
  const pitch = (width - left) / (data.runs.length - first);
  const x = (night) => left + (night - first + 0.5) * pitch;
  const grid = ticks.flatMap((step) => [
    svg("line", { class: "grid", x1: left, x2: width, y1: y(step), y2: y(step) }),
    svg("text", { class: "tick", x: left - 8, y: y(step) + 4, "text-anchor": "end" }, label(step)),
  ]);
  const every = Math.ceil(130 / pitch);
  const when = day(data.runs[first]) === day(data.runs.at(-1)) ? (run) => moment(run).slice(5) : day;
  const dates = data.runs.map((run, night) => night >= first && (night - first) % every === 0 && x(night) < width - 32 &&
    svg("text", { class: "date", x: x(night), y: height - 6, "text-anchor": "middle" }, when(run)));
  return { x, y, pitch, top, bottom, axes: [...grid, ...dates] };
}

// Draws a chart at its real size, so that its labels keep theirs. The reader chooses a run in it.
// `onread` gets the words for the run under the pointer or the chosen one, and `onchoose` the chosen run's id.
function chart(series, line, alerts, width, { run, onread, onchoose }) {
  const height = 290;
  const points = pointsOf(series, line);
  const first = points[0].night;
  const label = line === "levels" ? (step) => percent(factor(step)) : timeLabel;
  const { x, y, pitch, top, bottom, axes } = frame(points.flatMap((p) => [p.step - p.margin, p.step + p.margin]), first, width, height, label);
  const tall = (from, to, more) =>
    svg("rect", { x: x(from - 0.5), width: (to - from) * pitch, y: top, height: bottom - top, ...more });
  const upright = (night, kind) => svg("line", { class: kind, x1: x(night), x2: x(night), y1: top, y2: bottom });

  const nightOf = (id) => (id ? Math.max(first, data.runs.filter((r) => r < id).length) : data.runs.length);
  let free = -Infinity; // Where the last label ends.
  const alertMarks = sorted(alerts, (alert) => alert.opened_run, 1).flatMap((alert) => {
    const [from, to] = [nightOf(alert.opened_run), nightOf(alert.closed_run)];
    const at = Math.min(x(from - 0.5), width - 110);
    if (from >= to) return [];
    const name = at >= free && svg("text", { class: "slower", x: at, y: top - 7 }, `▲ alert ${alert.alert_id}`);
    if (name) free = at + 110;
    return [tall(from, to, { class: "alerted" }), upright(from - 0.5, "opened"), name];
  });
  const noteMarks = Object.keys(data.notes).filter((night) => night >= first).map((night) =>
    svg("text", { class: "noted", x: x(Number(night)), y: bottom - 2, "text-anchor": "middle" }, "✎"));
  const reference = points.find((p) => data.runs[p.night] === series.suspect?.against_run);
  const outline = [
    ...points.map((p) => [x(p.night), y(p.step + p.margin)]),
    ...points.toReversed().map((p) => [x(p.night), y(p.step - p.margin)]),
  ];

  const nearest = (night) => points.reduce((best, p, n) => (Math.abs(p.night - night) < Math.abs(points[best].night - night) ? n : best), 0);
  const cursor = svg("circle", { class: "cursor", r: 6 });
  const point = (number) => {
    const { night, step } = points[number];
    const words = reading(series, night, alerts);
    fill(cursor, { cx: x(night), cy: y(step) }, []);
    fill(picture, { "aria-valuenow": number + 1, "aria-valuetext": words }, []);
    onread(words);
  };
  let chosen = nearest(nightOf(run));
  const choose = (number) => {
    point((chosen = Math.max(0, Math.min(points.length - 1, number))));
    onchoose(data.runs[points[chosen].night]);
  };
  const under = (event) => nearest(first + (event.clientX - picture.getBoundingClientRect().left - x(first)) / pitch);
  const pointer = {
    onpointerdown: (event) => {
      picture.setPointerCapture(event.pointerId);
      point(under(event));
    },
    onpointermove: (event) => point(under(event)),
    onpointerup: (event) => choose(under(event)),
    onpointerleave: () => point(chosen),
  };
  const name = line === "levels" ? "Level" : line === "launches" ? "Launch time" : "Time per call";
  const picture = svg("svg",
    { class: "chart", width, height, tabindex: 0, role: "slider", "aria-label": `${name}, by run`, "aria-valuemin": 1, "aria-valuemax": points.length, ...pointer },
    axes, alertMarks, noteMarks,
    line === "levels" && svg("polygon", { class: "band", points: polyline(outline) }),
    Object.keys(series.seams).map((night) => upright(night - 0.5, "seam")),
    buildChanges(series).filter(({ night }) => night >= first).map(({ night }) =>
      svg("path", { class: "build", d: `M${x(night)} ${bottom + 4}l3 5l-3 5l-3 -5z` })),
    svg("polyline", { class: "line", points: polyline(points.map((p) => [x(p.night), y(p.step)])) }),
    points.map((p) => svg("circle", { class: "dot", cx: x(p.night), cy: y(p.step), r: pitch > 12 ? 3 : 1.5 })),
    reference && svg("rect", { class: "reference", x: x(reference.night) - 6, y: y(reference.step) - 6, width: 12, height: 12 }),
    cursor,
    points.map((p) => tall(p.night, p.night + 1, { class: "night" })));
  point(chosen);
  return { picture, moveBy: (runs) => choose(chosen + runs) };
}

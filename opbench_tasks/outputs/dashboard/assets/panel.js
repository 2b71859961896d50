// The panel of one series.

function meaning(s) {
  const parts = [
    s.gb_per_s && `${s.gb_per_s} GB/s`, s.gflop_per_s && `${s.gflop_per_s} GFLOP/s`,
    nearLimit(s) ? `${nearLimit(s)} of the ${s.bound} limit` : s.bound && `bound by ${s.bound}`,
    s.peak_bytes && `${s.peak_bytes.toLocaleString("en")} bytes at its peak`, ...Object.values(s.marks ?? {})];
  return parts.filter((part) => part).join(" · ");
}

function standing(series) {
  const within = (words) => words && ` (${words})`;
  const tonight = [series.baseline && ` beside ${series.baseline}`, series.reason && `: ${series.reason}`];
  const own = [html("span", { class: needsALook(series) ? "slower" : tone(series) }, `${change(series)} ${verdict(series)}`), within(interval(series))];
  if (!series.alerted_ratio || series.alerted_ratio === series.ratio) return [html("p", {}, own, tonight)];
  return [
    html("p", {}, own, " against its last good build"),
    series.ratio ? html("p", {}, `This run: ${percent(series.ratio)}`, within(between(series.ratio_low, series.ratio_high)), tonight) : "",
  ];
}

function trend(series, alerts, asked, width) {
  const changes = buildChanges(series).toReversed();
  if (!changes.length) return [];
  const line = series.levels && ["levels", "times"].includes(asked) ? asked : usualLine(series);
  const output = html("output");
  const choice = (name, words) => html("button", {
    "aria-pressed": line === name,
    onclick: () => {
      go({ line: name });
      part("series").querySelector("[aria-pressed=true]").focus();
    },
  }, words);
  const about = line === "levels"
    ? `A level is the time over that of the build of ${day(data.runs[changes.at(-1).night])}, from comparisons side by side. The band is its 95% interval.`
    : `Times drift with the machine.${usualLine(series) === "levels" ? "" : " Its last build was not timed beside another, and has no level."}`;
  return [
    series.levels ? html("p", { class: "choices" }, choice("levels", "Levels"), choice("times", "Raw times")) : "",
    chart(series, line, alerts, width, (text) => (output.textContent = text)),
    output,
    html("p", { class: "quiet" }, `${about} ◆ a new build. Shaded: under an alert. Dotted: another machine or method, or no comparison across. ← and → move from run to run.`),
    html("details", {}, html("summary", {}, count(changes.length, "build")),
      html("ul", {}, changes.map(({ night, build }) => html("li", {}, `${moment(data.runs[night])}  ${build[1] ?? ""}`)))),
  ];
}

function seriesView(series, line, width) {
  const close = html("button", { onclick: () => part("series").close() }, "Close");
  if (!series) return [html("header", {}, `No such series in the last ${count(data.runs.length, "run")}.`, close)];
  const alerts = data.alerts.filter((alert) => alert.series.includes(series.id));
  const where = [series.direction, series.inputs, series.testbed ?? series.pool, series.threads && count(series.threads, "thread")];
  return [
    html("header", {}, html("h2", {}, series.case_name), close),
    html("p", { class: "quiet" }, where.filter((part) => part).join(" · ")),
    ...standing(series),
    html("p", { class: "quiet" }, meaning(series)),
    ...trend(series, alerts, line, width),
    ...variantsView(series),
    ...alerts.map((alert) => alertCard(alert, true)),
  ];
}

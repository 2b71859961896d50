// The panel of one series.

function efficiency(s) {
  const cache = s.l2_cache && s.limit?.resource === "memory" && `, with a ${s.l2_cache} L2 cache`;
  const share = s.limit && joined([s.device !== "cpu" && "its kernel reaches ",
    `${s.limit.words} of the ${s.limit.resource} limit`, s.limit.limit && ` of ${s.limit.limit}`, cache,
    s.limit.is_too_small && ", and moves too little data to come near it"], "");
  return joined([
    ...(s.rates ?? []), share || (s.bound && `bound by ${s.bound}`),
    s.peak_bytes && `${s.peak_bytes.toLocaleString("en")} bytes at its peak`, ...Object.values(s.marks ?? {})], " · ");
}

// Each change says what it is measured against.
function standing(series) {
  const withInterval = (own) => changeInWords(own) + (own.low ? ` (${between(own.low, own.high)})` : "");
  const { alerted, suspect, change: own } = series;
  const baseline = series.baseline ? ` beside ${series.baseline}` : series.baseline_run && ` against its times up to ${moment(series.baseline_run)}`;
  const others = (series.other_changes ?? []).map((other) => `, and ${withInterval(other)}`);
  const ofThisRun = [...others, baseline, series.reason && `: ${series.reason}`];
  const ofTheSuspect = suspect && joined([suspect.against && ` against ${suspect.against}`, `. It is not confirmed: ${suspect.why}`], "");
  const lead = [
    html("span", { class: needsALook(series) ? "slower" : tone(series) }, `${change(series)} ${verdict(series)}`),
    interval(series) && ` (${interval(series)})`];
  const isOfThisRun = ratioOf(series) === own?.ratio;
  const suspectApart = suspect ? html("p", {}, "A suspect: ", suspect.change && withInterval(suspect.change), ofTheSuspect) : "";
  if (isOfThisRun && !(suspect && isSuspect(series))) return [html("p", {}, lead, ofThisRun), suspectApart];
  return [
    html("p", {}, lead, alerted ? " against its last good build" : ofTheSuspect),
    alerted ? suspectApart : "",
    own && (!isOfThisRun || others.length) ? html("p", {}, `This run: ${withInterval(own)}`, ofThisRun) : "",
    series.has_failed && series.reason ? html("p", {}, series.reason) : "",
  ];
}

function aboutTheLine(series, line, firstNight) {
  const kind = kindAt(series, Infinity);
  if (line === "launches") return "These are the launch's times, which drift with the machine.";
  if (line === "levels") {
    return `A level is the ${named(kind, "time")} over that of the build of ${day(data.runs[firstNight])}, from comparisons side by side. The band is its 95% interval.`;
  }
  return `These are raw ${named(kind, "times")}, which drift with the machine.${hasLastLevel(series) ? "" : " Its last build was not timed beside another, and has no level."}`;
}

let moveInChart; // Moves the open chart's chosen run by some runs. The arrow keys use it from anywhere in the panel.

function trend(series, alerts, { line: asked, night: run }, width) {
  const changes = buildChanges(series).toReversed();
  if (!changes.length) return [];
  const titles = { levels: "Levels", times: series.launches ? "Raw kernel times" : "Raw times", launches: "Launch times" };
  const lines = Object.keys(titles).filter((name) => series[name]);
  const line = lines.includes(asked) ? asked : usualLine(series);
  const output = html("output");
  const { picture, moveBy } = chart(series, line, alerts, width, {
    run,
    onread: (words) => output.replaceChildren(...breakable(words)),
    onchoose: (night) => history.replaceState(history.state, "", withState({ night })),
  });
  moveInChart = moveBy;
  const choice = (name) => html("button", {
    "aria-pressed": line === name,
    onclick: () => {
      go({ line: name });
      part("series").querySelector("[aria-pressed=true]").focus();
    },
  }, titles[name]);
  const legend = joined([
    "◆ a new build.", Object.keys(data.notes).length && "✎ a note.", series.suspect?.against_run && "□ the run that the suspect is measured against.",
    "Shaded: under an alert. Dotted: another machine or method, or no comparison across. Drag, or press ← and →, to move from run to run."], " ");
  return [
    lines.length > 1 ? html("p", { class: "choices" }, lines.map(choice)) : "",
    picture,
    html("p", { class: "steps" }, html("button", { onclick: () => moveBy(-1) }, "← Earlier"), html("button", { onclick: () => moveBy(1) }, "Later →")),
    output,
    html("p", { class: "quiet" }, `${aboutTheLine(series, line, changes.at(-1).night)} ${legend}`),
    html("details", {}, html("summary", {}, count(changes.length, "build")),
      html("ul", {}, changes.map(({ night, build }) => html("li", {}, `${moment(data.runs[night])}  ${build[1] ?? ""}`)))),
  ];
}

function seriesView(series, asked, width) {
  moveInChart = null;
  const close = html("button", { onclick: () => part("series").close() }, "Close");
  if (!series) return [html("header", {}, `No such series in the last ${count(data.runs.length, "run")}.`, close)];
  const alerts = data.alerts.filter((alert) => alert.series.includes(series.id));
  const where = [series.direction, series.inputs, series.testbed ?? series.pool, series.threads && count(series.threads, "thread")];
  return [
    html("header", {}, html("h2", {}, breakable(series.case_name)), close),
    html("p", { class: "quiet" }, breakable(joined(where, " · "))),
    ...standing(series),
    series.now ? html("p", { class: "now" }, "In this run: ", html("b", {}, breakable(timesOf(series).join(", ")))) : "",
    html("p", { class: "quiet" }, breakable(efficiency(series))),
    ...otherDevicesView(series),
    ...trend(series, alerts, asked, width),
    ...variantsView(series, width),
    ...alerts.map((alert) => alertCard(alert, true)),
  ];
}

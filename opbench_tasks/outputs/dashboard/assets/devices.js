// A case on the CPU beside the same case on an accelerator.

let pairsById;
function pairsOf(series) {
  const pairs = () => data.crossovers.flatMap((group) => group.pairs.map((pair) => ({ ...pair, group })));
  pairsById ??= Map.groupBy(pairs().flatMap((pair) => [[pair.cpu, pair], [pair.gpu, pair]]), ([id]) => id);
  return (pairsById.get(series.id) ?? []).map(([, pair]) => pair);
}

const otherSide = (series, pair) => seriesById.get(pair.cpu === series.id ? pair.gpu : pair.cpu);
const deviceName = (series) => (series.device === "cpu" ? "CPU" : "GPU");

function otherDeviceCell(series) {
  return stacked(pairsOf(series).flatMap((pair) => {
    const other = otherSide(series, pair);
    const [first, ...rest] = timesOf(other);
    return [`${deviceName(other)} ${first}`, ...rest, html("small", { class: "quiet" }, `GPU ${pair.words}`)];
  }));
}

// For the panel of one series.
function otherDevicesView(series) {
  return pairsOf(series).map((pair) => {
    const other = otherSide(series, pair);
    return html("p", { class: "other-device" },
      `On the ${deviceName(other)}${hasPools ? ` (${other.pool})` : ""}: `,
      html("a", { href: withState({ series: other.id }), onclick: inPlace({ series: other.id }) }, breakable(other.case_name)),
      breakable(`, ${timesOf(other).join(", ")}. `),
      html("b", {}, `The GPU is ${pair.words}`), `, launch included. For ${pair.group.title}, it wins ${pair.group.words}.`);
  });
}

function pairsTable(pairs) {
  const link = (series) => html("a", { href: seriesAddress(series) }, breakable(timesOf(series).join(", ")));
  const rows = pairs.map((pair) => {
    const [cpu, gpu] = [pair.cpu, pair.gpu].map((id) => seriesById.get(id));
    return html("tr", {},
      html("td", {}, breakable(cpu.shape_name)),
      html("td", { class: "number" }, cpu.elements.toLocaleString("en")),
      html("td", { class: "number" }, link(cpu)),
      html("td", { class: "number" }, link(gpu)),
      html("td", { class: `number ${pair.wins ? "faster" : ""}` }, pair.words));
  });
  const head = ["case", "elements", "CPU", "GPU", "the GPU is"].map((name, n) => html("th", { class: n ? "number" : null }, name));
  return makeFoldable(html("table", {}, html("tr", {}, head), rows));
}

function devicesView(query) {
  const found = new Set(matching(query).map((series) => series.id));
  const groups = data.crossovers
    .map((group) => ({ ...group, pairs: group.pairs.filter((pair) => found.has(pair.cpu) || found.has(pair.gpu)) }))
    .filter((group) => group.pairs.length);
  const list = html("div");
  const foot = paged(groups, 50, "group", list, (group) => {
    const details = html("details", {},
      html("summary", {}, html("b", {}, breakable(group.title)), `: the GPU wins ${group.words} `, html("span", { class: "quiet" }, `(${count(group.pairs.length, "case")})`)));
    const draw = () => details.querySelector("table") ?? details.append(pairsTable(group.pairs)); // When it is first opened.
    return fill(details, { ontoggle: draw, open: query && groups.length <= 4 ? "" : null }, []);
  });
  return [html("p", { class: "quiet note" }, `${data.about.crossover}.`), list, found.size ? foot : whyNothingMatches(query)];
}

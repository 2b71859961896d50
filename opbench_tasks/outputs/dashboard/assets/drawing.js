// Elements and numbers. Text from the store only ever becomes text nodes and attribute values.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (value != null) element.setAttribute(name, value);
  }
  element.append(...children.flat().filter((child) => child));
  return element;
}
const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const day = (run) => run.replace(/^(\d{4})(\d\d)(\d\d).*/, "$1-$2-$3");
const moment = (run) => `${day(run)} ${run.slice(9, 11)}:${run.slice(11, 13)}`;
const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

function duration(us) {
  const [unit, size] = us >= 1e6 ? ["s", 1e6] : us >= 1e3 ? ["ms", 1e3] : ["µs", 1];
  return `${(us / size).toFixed(us / size >= 100 ? 0 : us / size >= 10 ? 1 : 2)} ${unit}`;
}

function percent(ratio) {
  const change = 100 * (ratio - 1);
  return `${change < 0 ? "−" : "+"}${Math.abs(change).toFixed(Math.abs(change) >= 20 ? 0 : 1)}%`;
}

const SIGNS = { slower: "▲ ", faster: "▼ " };
const change = (series) => (series.ratio ? (SIGNS[series.verdict] ?? "") + percent(series.ratio) : "");
const interval = (series) =>
  series.ratio_low ? `${percent(series.ratio_low)} to ${percent(series.ratio_high)}` : "";
const tone = (series) => (series.verdict in SIGNS && !series.output_change ? series.verdict : "");

function verdict(series) {
  if (!series.verdict) return `last timed ${day(series.run_id)}`;
  if (series.output_change) return "another output";
  return tone(series) && !series.confirmed ? `suspect ${series.verdict}` : series.verdict;
}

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

function duration(us) {
  const [unit, size] = us >= 1e6 ? ["s", 1e6] : us >= 1e3 ? ["ms", 1e3] : ["µs", 1];
  return `${(us / size).toFixed(us / size >= 100 ? 0 : us / size >= 10 ? 1 : 2)} ${unit}`;
}

function percent(ratio) {
  const change = 100 * (ratio - 1);
  const size = Math.abs(change).toFixed(Math.abs(change) >= 20 ? 0 : 1);
  return `${Number(size) === 0 ? "" : change < 0 ? "−" : "+"}${size}%`;
}

const between = (low, high) => (low ? `${percent(low)} to ${percent(high)}` : "");

// A series under an open alert is set against its last good build, and any other against tonight's baseline.
const SIGNS = { slower: "▲ ", faster: "▼ " };
const ratioOf = (series) => series.alerted_ratio ?? series.ratio;
const marksOf = (series) => Object.keys(series.marks ?? {});
const isWrong = (series) => marksOf(series).includes("another output");
const isStillSlower = (series) => (series.alerted_ratio_low ?? series.alerted_ratio) > 1;
const tone = (s) => (s.alerted_ratio ? (isStillSlower(s) ? "slower" : "") : s.verdict in SIGNS && !isWrong(s) ? s.verdict : "");
const change = (series) => (ratioOf(series) ? (SIGNS[tone(series)] ?? "") + percent(ratioOf(series)) : "");
const interval = (s) => (s.alerted_ratio ? between(s.alerted_ratio_low, s.alerted_ratio_high) : between(s.ratio_low, s.ratio_high));

function verdictOnTime(series) {
  if (!series.verdict) return `not in this run; last timed ${day(series.run_id)}`;
  if (series.alerted_ratio && series.verdict !== "slower") return isStillSlower(series) ? "still slower" : "inconclusive, under an alert";
  if (series.suspect) return "suspect";
  return series.verdict in SIGNS && !series.confirmed ? `suspect ${series.verdict}` : series.verdict;
}

// With a mark, `same` or `faster` would read as good news.
function verdict(series) {
  const isQuiet = marksOf(series).length && !series.alerted_ratio && (series.verdict === "same" || (isWrong(series) && series.verdict === "faster"));
  return [...(isQuiet ? [] : [verdictOnTime(series)]), ...marksOf(series)].join(", ");
}

const needsALook = (series) => series.has_failed || marksOf(series).length > 0;

// What needs a look comes first: failures and wrong outputs, confirmed slowdowns, suspects, and then the rest.
function urgency(series) {
  if (!series.verdict || series.verdict === "skipped") return null;
  const isConfirmed = series.alerted_ratio || (series.verdict === "slower" && series.confirmed);
  const rank = series.has_failed || isWrong(series) ? 4 : isConfirmed ? 3 : needsALook(series) ? 2 : series.suspect || series.verdict === "slower" ? 1 : 0;
  return 100 * rank + Math.log(ratioOf(series) ?? 1);
}

function sorted(items, key, sign) {
  const names = new Intl.Collator("en", { numeric: true });
  const order = (a, b) => (typeof a === "string" ? names.compare(a, b) : a - b);
  const keyed = items.map((item) => [key(item), item]);
  keyed.sort(([a], [b]) => (a == null || b == null ? (a == null) - (b == null) : sign * order(a, b)));
  return keyed.map(([, item]) => item);
}

// Draws a first part of a long list, and more on request. The focus goes to the first that is added.
function paged(items, size, noun, into, draw) {
  const foot = html("p", { class: "more" });
  let shown = 0;
  const more = (event) => {
    const added = items.slice(shown, shown + size).map(draw);
    into.append(...added);
    shown += added.length;
    size = Math.min(2 * size, 2000);
    const rest = shown < items.length;
    foot.replaceChildren(
      `${rest ? `${shown.toLocaleString("en")} of ` : ""}${count(items.length, noun)}`,
      rest ? html("button", { onclick: more }, "Show more") : "");
    if (event) (added[0].querySelector("a") ?? fill(added[0], { tabindex: -1 }, [])).focus();
  };
  more();
  return foot;
}

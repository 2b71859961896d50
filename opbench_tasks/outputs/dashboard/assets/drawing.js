// Elements and numbers. Text from the store only ever becomes text nodes and attribute values.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (value != null) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child));
  return element;
}
const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const day = (run) => run.replace(/^(\d{4})(\d\d)(\d\d).*/, "$1-$2-$3");
const moment = (run) => `${day(run)} ${run.slice(9, 11)}:${run.slice(11, 13)}`;

// Times come already rounded, by summary/times.py. This only writes them as the summary does.
function duration(us) {
  const digits = Math.max(0, 2 - Math.floor(Math.log10(us)));
  return `${us.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits })} µs`;
}

const named = (kind, figure) => (kind ? `${kind} ${figure}` : figure);
const joined = (parts, separator) => parts.filter((part) => part).join(separator);

// A case's times in this run. On an accelerator each has its name.
function timesOf(series, now = series.now ?? []) {
  return [...now.map(([kind, us]) => named(kind, duration(us))), ...(now[0]?.[0] === "launch" ? ["no kernel"] : [])];
}
const stacked = (lines) => lines.filter((line) => line).map((line) => html("span", { class: "stacked" }, line));

// A name may break after a separator or within a very long word, but never within a number.
const BREAKS = /(?<=[_;=/\]])|(?<=,)(?!\d{3}\b)|(?<=\d)(?=[A-Zx])|(?<=\p{L}{16})(?=\p{L})/u;
function breakable(text) {
  return text.split(/((?:kernel |launch )?\d[\d,.]* (?:µs|GB\/s|GFLOP\/s))/).flatMap((piece, n) =>
    n % 2 ? html("span", { class: "figure" }, piece) : piece.split(BREAKS).flatMap((part, k) => (k ? [html("wbr"), part] : part)));
}

// Does the same for text that was written with the page.
function makeBreakable(root) {
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  const texts = [];
  while (walker.nextNode()) texts.push(walker.currentNode);
  for (const text of texts) text.replaceWith(...breakable(text.data));
  return root;
}

// On a narrow screen such a table becomes a list, in which each cell shows its column's name.
function makeFoldable(table) {
  const [head, ...rows] = table.rows;
  table.classList.add("foldable");
  head.classList.add("head");
  for (const row of rows) [...row.cells].forEach((cell, n) => (cell.dataset.column = head.cells[n].textContent));
  return table;
}

function percent(ratio) {
  const change = 100 * (ratio - 1);
  const size = Math.abs(change).toFixed(Math.abs(change) >= 20 ? 0 : 1);
  return `${Number(size) === 0 ? "" : change < 0 ? "−" : "+"}${size}%`;
}

const between = (low, high) => (low ? `${percent(low)} to ${percent(high)}` : "");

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

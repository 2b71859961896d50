// Unpacks the data, and shows what the address names: a view, a search, an order, a series and a run in it.

const part = (id) => document.getElementById(id);

async function unpack(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let n = 0; n < text.length; n++) bytes[n] = text.charCodeAt(n);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

const data = await unpack(part("data").textContent);
const seriesById = new Map(data.series.map((series) => [series.id, series]));
const hasPools = data.series.some((series) => series.pool !== data.series[0].pool);
const hasAccelerators = data.series.some((series) => series.device !== "cpu");
const VIEWS = ["cases", "map", ...(data.crossovers.length ? ["devices"] : []), "summary"];
const NO_SERIES = { series: null, line: null, night: null };
const state = () => new URLSearchParams(location.hash.slice(1));

function withState(changes) {
  const next = state();
  for (const [name, value] of Object.entries(changes)) value ? next.set(name, value) : next.delete(name);
  return `#${next}`;
}

// The address that opens a series from a list. It starts at that series' last run.
const seriesAddress = (series) => withState({ ...NO_SERIES, series: series.id });

function go(changes) {
  history.replaceState(history.state, "", withState(changes));
  show();
}

const inPlace = (changes) => (event) => {
  event.preventDefault();
  go(changes);
};

function showPanel() {
  const { series, ...asked } = Object.fromEntries(state());
  const panel = part("series");
  if (!series) return panel.close();
  const wasOpen = panel.open;
  if (!wasOpen) panel.showModal();
  const width = panel.clientWidth - 2 * parseFloat(getComputedStyle(panel).paddingLeft);
  panel.replaceChildren(...seriesView(seriesById.get(series), asked, width));
  if (!panel.contains(document.activeElement) || !wasOpen) panel.querySelector("button").focus();
}

let drawn;
function show() {
  const { view: asked, q = "", sort = "-verdict" } = Object.fromEntries(state());
  const view = VIEWS.includes(asked) ? asked : "cases";
  if (drawn !== (drawn = [view, q, sort].join("\n"))) { // A panel leaves the list behind it as it is.
    for (const name of VIEWS) {
      part(name).hidden = name !== view;
      fill(part(`to-${name}`), { href: withState({ view: name, ...NO_SERIES }), "aria-current": name === view }, []);
    }
    if (part("search").value !== q) part("search").value = q;
    part("search").hidden = view === "summary";
    if (view === "cases") part(view).replaceChildren(...casesView(q, sort));
    if (view === "map") part(view).replaceChildren(...mapView(q));
    if (view === "devices") part(view).replaceChildren(...devicesView(q));
  }
  showPanel();
}

part("to-devices").hidden = !VIEWS.includes("devices");
for (const table of part("summary").querySelectorAll("table")) makeFoldable(table);
for (const name of ["run", "summary"]) makeBreakable(part(name));
part("alerts").append(...alertsView());
part("families").append(...familiesView());
part("search").oninput = (event) => go({ q: event.target.value });
part("series").onkeydown = (event) => {
  const runs = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
  if (!runs || !moveInChart || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  moveInChart(runs);
};
// Opening a series has added a step to the browser's history, and closing it takes that step back.
part("series").onclose = () => {
  if (!state().has("series") || part("series").open) return;
  history.state?.isAStep ? history.back() : go(NO_SERIES);
};
onhashchange = () => {
  if (state().has("series") && !part("series").open) history.replaceState({ isAStep: true }, "");
  show();
};
let lastWidth = innerWidth;
onresize = () => lastWidth !== (lastWidth = innerWidth) && showPanel();
show();
if (["view", "q", "sort"].some((name) => state().has(name))) document.querySelector("nav").scrollIntoView();

// Unpacks the data, and shows what the address names: a view, a search, an order, a series.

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
const state = () => new URLSearchParams(location.hash.slice(1));

function withState(changes) {
  const next = state();
  for (const [name, value] of Object.entries(changes)) value ? next.set(name, value) : next.delete(name);
  return `#${next}`;
}

function go(changes) {
  history.replaceState(history.state, "", withState(changes));
  show();
}

const inPlace = (changes) => (event) => {
  event.preventDefault();
  go(changes);
};

function showPanel() {
  const { series, line } = Object.fromEntries(state());
  const panel = part("series");
  if (!series) return panel.close();
  const wasOpen = panel.open;
  if (!wasOpen) panel.showModal();
  const width = panel.clientWidth - 2 * parseFloat(getComputedStyle(panel).paddingLeft);
  panel.replaceChildren(...seriesView(seriesById.get(series), line, width));
  if (!panel.contains(document.activeElement) || !wasOpen) panel.querySelector("button").focus();
}

let drawn;
function show() {
  const { view: asked, q = "", sort = "-verdict" } = Object.fromEntries(state());
  const view = ["map", "summary"].includes(asked) ? asked : "cases";
  if (drawn !== (drawn = [view, q, sort].join("\n"))) { // A panel leaves the list behind it as it is.
    for (const name of ["cases", "map", "summary"]) {
      part(name).hidden = name !== view;
      fill(part(`to-${name}`), { href: withState({ view: name, series: null }), "aria-current": name === view }, []);
    }
    if (part("search").value !== q) part("search").value = q;
    part("search").hidden = view === "summary";
    if (view === "cases") part(view).replaceChildren(...casesView(matching(q), sort));
    if (view === "map") part(view).replaceChildren(...mapView(matching(q)));
  }
  showPanel();
}

part("alerts").append(...alertsView());
part("families").append(...familiesView());
part("search").oninput = (event) => go({ q: event.target.value });
// Opening a series has added a step to the browser's history, and closing it takes that step back.
part("series").onclose = () => {
  if (!state().has("series") || part("series").open) return;
  history.state?.isAStep ? history.back() : go({ series: null, line: null });
};
onhashchange = () => {
  if (state().has("series") && !part("series").open) history.replaceState({ isAStep: true }, "");
  show();
};
let lastWidth = innerWidth;
onresize = () => lastWidth !== (lastWidth = innerWidth) && showPanel();
show();
if (["view", "q", "sort"].some((name) => state().has(name))) document.querySelector("nav").scrollIntoView();

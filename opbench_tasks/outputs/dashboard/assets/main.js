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
const state = () => new URLSearchParams(location.hash.slice(1));

function withState(changes) {
  const next = state();
  for (const [name, value] of Object.entries(changes)) value ? next.set(name, value) : next.delete(name);
  return `#${next}`;
}

function go(changes) {
  history.replaceState(null, "", withState(changes));
  show();
}

const inPlace = (changes) => (event) => {
  event.preventDefault();
  go(changes);
};

function matching(query) {
  const words = query.toLowerCase().split(/\s+/).filter((word) => word);
  const alerted = new Map(data.alerts.map((alert) => [alert.alert_id, new Set(alert.series)]));
  return words.length === 0 ? data.series : data.series.filter((s) => {
    s.text ??= [s.case_name, s.op, s.direction, s.pool, s.testbed, verdict(s)].join(" ").toLowerCase();
    return words.every((word) => s.text.includes(word) || alerted.get(word)?.has(s.id));
  });
}

let drawn;
function show() {
  const { view: asked, q = "", sort = "-verdict", series } = Object.fromEntries(state());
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
  if (series) part("series").replaceChildren(...seriesView(seriesById.get(series)));
  if (Boolean(series) !== part("series").open) series ? part("series").showModal() : part("series").close();
}

part("alerts").append(...alertsView());
part("search").oninput = (event) => go({ q: event.target.value });
part("series").oncancel = () => go({ series: null });
part("theme").onclick = () => {
  const { style } = document.documentElement;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
};
onhashchange = show;
show();

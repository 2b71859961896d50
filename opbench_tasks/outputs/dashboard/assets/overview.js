// What stands above the views: the open alerts, and the families.

// A link that shows some cases. The focus follows it there.
function linkToCases(query, ...children) {
  const onclick = (event) => {
    event.preventDefault();
    const next = withState({ view: "cases", q: query });
    if (next !== location.hash) history.pushState(null, "", next);
    show();
    document.querySelector("nav").scrollIntoView();
    (document.querySelector("#cases td a") ?? part("search")).focus({ preventScroll: true });
  };
  return html("a", { href: `#${new URLSearchParams({ view: "cases", q: query })}`, onclick }, ...children);
}

const isNew = (alert) => alert.state === "open" && alert.announced_run === data.run_id;

function alertCard(alert, brief) {
  const text = html("div");
  text.innerHTML = alert.html; // Escaped when the page was written.
  makeBreakable(text);
  if (alert.timed_run && alert.timed_run !== data.run_id) {
    text.querySelector("li").prepend(`In the run of ${moment(alert.timed_run)}: `);
  }
  text.firstChild.prepend(html("span", { class: `tag ${isNew(alert) ? "slower" : "quiet"}` }, isNew(alert) ? "new" : alert.state));
  const worst = seriesById.get(alert.series[0]);
  const onclick = (event) => (event.currentTarget.href = seriesAddress(worst));
  return html("article", {}, text, brief !== true && worst && html("aside", {},
    html("a", { href: `#series=${worst.id}`, "aria-label": "Its largest case", onclick }, sparkline(worst, 220, 64)),
    linkToCases(alert.alert_id, `Show its ${count(alert.series.length, "case")}`)));
}

function alertsView() {
  const open = data.alerts.filter((alert) => ["open", "muted"].includes(alert.state));
  const rank = (alert) => (alert.state === "muted" ? 2 : isNew(alert) ? 0 : 1);
  const list = html("div");
  const foot = paged(sorted(open, rank, 1), 3, "open alert", list, alertCard);
  return open.length ? [html("h2", {}, "Open alerts"), list, open.length > 3 ? foot : ""] : [];
}

function familiesView() {
  const tiles = data.families.map((own) => {
    const moved = own.ratio_low > 1 ? "slower" : own.ratio_high < 1 ? "faster" : "";
    return linkToCases(`family:${searchWord(own.family)}${hasPools ? ` pool:${searchWord(own.pool)}` : ""}`,
      html("small", {}, own.family, hasPools && `, ${own.pool}`),
      html("b", { class: moved }, (SIGNS[moved] ?? "") + percent(own.ratio)),
      html("small", {}, between(own.ratio_low, own.ratio_high)));
  });
  const title = "By family: the geometric mean against this run's baseline";
  return tiles.length ? [html("details", { open: innerWidth > 700 || tiles.length < 5 ? "" : null }, html("summary", {}, title), html("div", { class: "tiles" }, tiles))] : [];
}

"use strict";
// The fleet now.

const historyOf = (row, clock) => {
  const last = secondsOf(row.start), stale = last && last < now() - DAY;
  return address("/node", { node: row.node, to: stale ? clock.write(Math.ceil((last + 10) / 60) * 60) : null });
};

function rename(row, done) {
  const input = element("input", { value: row.name ?? "", maxLength: 100, placeholder: row.node });
  const save = guarded(async () => {
    await api(`/nodes/${encodeURIComponent(row.node)}/name`, {}, { method: "PUT", body: { name: input.value || null } });
    await done();
  });
  const dialog = element("dialog", { onclose: () => dialog.remove() },
    element("form", { method: "dialog", onsubmit: () => { save(); } }, element("h2", {}, `A name for ${row.node}`), field("Display name", input),
      element("div", { className: "actions" }, button("Cancel", () => dialog.close()), element("button", { className: "primary" }, "Save"))));
  document.body.append(dialog);
  dialog.showModal();
}

function status(row, time) {
  const since = row.last_seen ? `, last heard ${ago(row.last_seen, time)}` : "";
  const state = { offline: chip(`Offline${since}`, "bad"), silent: chip(`Silent${since}`, "bad"), imported: chip("Not live") }[row.state];
  return [
    state ?? (!row.troubled && chip("Working", "good")),
    row.clips_a_day ? chip(`Sends ${counted(row.clips_a_day, "sound clip")} a day`) : null,
    ...row.alerts.map(({ rule, start }) => chip(`${rule}, began ${ago(start, time)}`, "alert")),
    ...row.faults.map((text) => element("div", { className: "fault" }, text)),
  ];
}

function fleetTable(nodes, time, { hub, clock, go }) {
  const name = (text, row) => [
    element("a", { href: historyOf(row, clock) }, text),
    hub.user.rights.includes("admin") && button("✎", () => rename(row, () => go({})), { className: "rename", title: "Rename", ariaLabel: `Rename ${text}` }),
    row.name && element("span", { className: "quiet" }, row.node),
  ];
  return table([
    ["Node", nameOfRow, name],
    ["Level", (row) => (row.measuring ? row.LAeq : null), numeric((level, { unit }) => (
      level == null ? null : [levelChip(level, unit), element("small", {}, unit === "dBFS" ? " dBFS" : " dB")]))],
    ["Hearing", (row) => row.tags[0]?.label, (_, row) => (row.measuring ? row.tags.slice(0, 4).map(({ label }) => chip(label)) : null)],
    ["Status", (row) => Number(!row.troubled), (_, row) => status(row, time)],
  ], nodes);
}

function fleetTiles(nodes) {
  const count = (name, test, detail) => [name, nodes.filter(test).length, null, detail, nodes.some(test) ? "warn" : ""];
  const [loudest] = nodes.filter((row) => row.measuring && row.unit === "dB SPL").sort((a, b) => b.LAeq - a.LAeq);
  return tiles([
    ["Online", nodes.filter(({ state }) => state === "online").length, `of ${nodes.length}`, "sending now"],
    count("Out of touch", ({ state }) => state === "offline" || state === "silent", "offline or silent"),
    count("With a fault", ({ faults }) => faults.length, "as they last reported"),
    count("Raising an alert", ({ alerts }) => alerts.length, element("a", { href: "/alerts" }, "All alerts")),
    ["Loudest now", decimal(loudest?.LAeq), loudest && "dB SPL", loudest ? nameOfRow(loudest) : "no calibrated node is measuring"],
  ]);
}

const fleet = { search: "", content: null, backdrop: null };

function fillList() {
  const { nodes, time, page } = fleet, list = byId("list").querySelector(".scrolling");
  const shown = nodes.filter((row) => `${row.node} ${row.name ?? ""}`.toLowerCase().includes(fleet.search));
  // A refresh keeps the order that the viewer chose, and leaves a row that has the focus or a selection alone.
  if (page.isRefresh && (list.querySelector("td :focus-visible") || String(getSelection()))) return;
  const sorted = list.querySelector("th[aria-sort]"), fresh = fleetTable(shown, time, page);
  list.replaceChildren(shown.length ? fresh : empty(nodes.length ? "No node matches." : "No node has been heard from yet. Nodes appear as soon as they publish to the hub's broker."));
  const heading = () => list.querySelectorAll("th")[sorted.cellIndex];
  while (sorted && shown.length && heading().getAttribute("aria-sort") !== sorted.getAttribute("aria-sort")) heading().firstChild.click();
}

function mapOfFleet() {
  const sites = fleet.nodes.filter(({ position }) => position).map((row) => ({
    ...row, ...row.position, name: nameOfRow(row), LAeq: row.measuring ? row.LAeq : null,
    lines: [row.measuring ? `${decimal(row.LAeq)} ${row.unit} ${row.tags.map(({ label }) => label).join(", ")}` : row.state, ...row.alerts.map(({ rule }) => rule), ...row.faults],
  }));
  const unit = sites.every((site) => site.unit === "dBFS") ? "dBFS" : "dB SPL";
  // The key has one unit, so a level in the other is not coloured.
  return { sites: sites.map((site) => (site.unit === unit ? site : { ...site, LAeq: null })), unit, backdrop: fleet.backdrop, height: innerWidth < 620 ? 400 : 560 };
}

startPage(async (page) => {
  const { nodes, time } = await api("/nodes"), { hub, clock } = page;
  Object.assign(fleet, { nodes, time: secondsOf(time), page });
  const placed = nodes.some(({ position }) => position);
  if (!byId("list") || placed !== Boolean(byId("map"))) {
    const search = element("input", { type: "search", placeholder: "Find a node", ariaLabel: "Find a node", value: fleet.search });
    search.oninput = () => { fleet.search = search.value.trim().toLowerCase(); fillList(); };
    const map = placed && card("map", "Map", "The level in the last 10 s. A red ring marks trouble.");
    const subject = () => `The fleet · ${clock.day(fleet.time, true)} ${clock.hour(fleet.time)} · ${clock.zone}`;
    if (map) mapChart(map, mapOfFleet, subject, (node) => location.assign(historyOf(fleet.nodes.find((row) => row.node === node), clock)));
    const exports = exportMenu({}, [["Nodes (CSV)", "nodes", "csv"], ["Nodes (GeoJSON)", "nodes", "geojson"], REPORT_EXPORT]);
    const list = card("list", "Nodes", "Those in trouble come first.", scrolling(null));
    list.classList.toggle("wide", !map);
    byId("page").classList.add("fleet");
    byId("page").replaceChildren(heading("The fleet now", element("span", { id: "updated" })), controls(search, element("div", { className: "actions" }, exports)),
      notes([]), tiles([]), list, ...(map ? [map] : []));
    if (map && hub.map) fleet.backdrop = await api("/backdrop");
  }
  byId("updated").textContent = `Live, as of ${clock.hour(fleet.time, true)} · ${clock.zone}`;
  byId("page").querySelector(".notes").replaceWith(notes(hub.faults));
  byId("figures").replaceWith(fleetTiles(nodes));
  fillList();
  // Redrawing would take a tooltip or a drag away.
  if (!(page.isRefresh && !TOUCH && document.querySelector(".chart:hover, .dragcover"))) await drawCharts();
}, { every_s: 4 });

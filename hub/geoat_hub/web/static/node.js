"use strict";
// A node, or the fleet, over any period.

startPage(async (page) => {
  const { hub, query, go } = page, period = periodOf(page);
  const asking = { node: query.node, from: period.from, to: period.to, unit: query.unit, limit: query.limit };
  const { nodes } = await api("/nodes");
  if (!nodes.length) return byId("page").replaceChildren(heading("History"), element("div", { className: "card wide" }, empty("No node has been heard from yet.")));
  const chooser = () => [nodeChooser(page, nodes), ...periodChooser(page, period)];
  const [view, backdrop] = await Promise.all([api("/period", asking), hub.map ? api("/backdrop", asking) : null]).catch((error) => {
    byId("page").replaceChildren(heading("History"), controls(chooser()));
    throw error;
  });
  if (!page.isCurrent()) return;
  const names = new Map(nodes.map((row) => [row.node, nameOfRow(row)])), nameOf = (node) => names.get(node) ?? node;
  const limit = element("input", { type: "number", id: "limit", value: view.limit, min: -200, max: 200, onchange: () => limit.reportValidity() && go({ limit: limit.value }) });
  const exports = [
    ["Levels over time (CSV)", "period", "csv"], ["Every window (CSV)", "windows", "csv"], ["Sound events (CSV)", "events", "csv"],
    ["Sites (CSV)", "sites", "csv"], ["Sites (GeoJSON)", "sites", "geojson"], ["Every window (GeoJSON)", "windows", "geojson"], REPORT_EXPORT,
  ];
  document.title = `${view.nodes ? "All nodes" : nameOf(view.node)} · geoat`;
  // A link keeps the period that is shown, also when the address has none.
  const kept = (changes) => ({ from: period.from, to: period.to, ...changes });
  const shown = { ...page, nameOf, backdrop, warnings: [], notes: [], link: (changes) => page.link(kept(changes)), go: (changes) => go(kept(changes)) };
  await showPeriod(byId("page"), view, shown, [
    ...chooser(),
    field("Limit, dB", limit),
    view.units.some((unit) => unit !== view.unit) && field("Unit", select(["dB SPL", "dBFS"].map((unit) => [unit, unit]), view.unit, (unit) => go({ unit }))),
    element("div", { className: "actions" }, button(view.nodes ? "Print" : "Print sheet", () => print()), exportMenu(asking, exports)),
  ]);
});

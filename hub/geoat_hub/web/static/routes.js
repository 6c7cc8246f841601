"use strict";
// Levels and classes along the routes of vehicles.

const SPEEDS = [5, 15, 30, 50];

startPage(async (page) => {
  const { hub, clock, query, go } = page, period = periodOf(page, 7);
  const { node, unit, part, min_speed, max_speed } = query, asking = { node, unit, part, min_speed, max_speed, from: period.from, to: period.to };
  const [{ nodes }, view, backdrop] = await Promise.all([api("/nodes"), api("/routes", asking), hub.map ? api("/backdrop", asking) : null]);
  if (!page.isCurrent()) return;
  const when = `${clock.span(view.first, view.last, true)} · ${clock.zone}`;
  const speeds = [min_speed && `from ${min_speed} km/h`, max_speed && `under ${max_speed} km/h`];
  const subject = () => [node ?? counted(view.nodes.length, "vehicle"), when, part, ...speeds].filter(Boolean).join(" · ");
  const [day, evening, night] = hub.periods ?? [];
  const parts = [["", "All day"], ["day", `Day, ${day}–${evening}`], ["evening", `Evening, ${evening}–${night}`], ["night", `Night, ${night}–${day}`]];
  const speed = (label, key) => field(label, select([["", "Any"], ...SPEEDS.map((each) => [each, `${each} km/h`])], query[key] ?? "", (value) => go({ [key]: value }), { id: key }));
  const cards = [];
  if (view.spots.length) {
    cards.push(card("map", "Mean level along the routes", `Cells of ${view.cell_m} m, the loudest on top. Choose a spot to see what was heard there.`));
    mapChart(cards[0], () => ({ spots: view.spots, unit: view.unit, backdrop, height: innerWidth < 620 ? 420 : 580 }), subject);
    cards.push(card("spots", "Loudest spots", `Levels in ${view.unit}, and the share of the time with each class.`, table([
      ["Place", ({ lat, lon }) => `${lat.toFixed(4)}, ${lon.toFixed(4)}`],
      ["LAeq", (spot) => spot.LAeq, numeric((level) => levelChip(level, view.unit))],
      ["LAFmax", (spot) => spot.LAFmax, numeric(decimal)],
      ["Measured", (spot) => spot.seconds, numeric(duration)],
      ["Heard", classesAt],
    ], view.spots.slice(-10), 1, true)));
  } else {
    cards.push(card("map", "Routes", "", empty(view.nodes.length ? "No window matches these filters." : "No node travelled in this period.")));
  }
  cards.forEach((each) => each.classList.add("wide"));
  allCharts().forEach((each) => Plotly.purge(each));
  byId("page").replaceChildren(
    heading("Routes", when, counted(view.nodes.length, "vehicle")),
    controls(nodeChooser(page, node ? nodes : nodes.filter((row) => view.nodes.includes(row.node))), periodChooser(page, period)),
    controls(hub.periods && field("Time of day", select(parts, part ?? "", (value) => go({ part: value }), { id: "part" })), speed("Speed from", "min_speed"), speed("Speed under", "max_speed"),
      view.units.some((each) => each !== view.unit) && field("Unit", select(["dB SPL", "dBFS"].map((each) => [each, each]), view.unit, (value) => go({ unit: value }))),
      element("div", { className: "actions" }, exportMenu(asking, [["Spots (CSV)", "routes", "csv"], ["Spots (GeoJSON)", "routes", "geojson"], REPORT_EXPORT]))),
    notes(view.unit === "dBFS" ? ["Not calibrated: levels are in dBFS, and cannot be compared between microphones."] : []), ...cards);
  await drawCharts();
});

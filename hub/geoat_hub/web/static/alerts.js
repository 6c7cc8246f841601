"use strict";
// Alerts across the fleet.

const ENDINGS = { hours: "the rule's hours ended", no_input: "the microphone failed", rule_changed: "the rule changed", stopped: "the node stopped", crash: "the node crashed" };

function alertsTable(alerts, clock) {
  const lasted = ({ start, end, open, duration_s }) => (end || open ? (secondsOf(end) ?? now()) - secondsOf(start) : duration_s);
  const around = (alert) => {
    const start = Math.floor(secondsOf(alert.start)), margin = Math.max(60, Math.round(lasted(alert) / 4));
    return address("/node", { node: alert.node, from: clock.write(start - margin), to: clock.write(start + Math.ceil(lasted(alert)) + margin) });
  };
  return table([
    ["Began", (alert) => secondsOf(alert.start), (time, alert) => element("a", { href: around(alert) }, clock.moment(time))],
    ["Node", nameOfRow],
    ["Rule", (alert) => alert.rule, (rule, { open }) => [`${rule} `, open && chip("Open", "alert")]],
    ["Lasted", lasted, numeric((seconds, { reason }) => [duration(seconds), reason in ENDINGS && element("span", { className: "quiet" }, ENDINGS[reason])])],
    ["LAeq", (alert) => alert.LAeq, numeric((level, { unit }) => [levelChip(level, unit), unit === "dBFS" && " dBFS"])],
    ["LAFmax", (alert) => alert.LAFmax, numeric(decimal)],
    ["Heard", ({ tags }) => tags.map(({ label }) => label).join(", ")],
  ], alerts);
}

let alertsShown;

startPage(async (page) => {
  const { clock, query, go } = page, period = periodOf({ ...page, hub: { ...page.hub, last: null } }, 7);
  const asking = { node: query.node, from: period.from, to: period.to, rule: query.rule, open: query.open };
  const { alerts, more } = await api("/alerts", asking);
  if (!page.isRefresh || !byId("alerts")) {
    const { nodes } = await api("/nodes");
    if (!page.isCurrent()) return;
    const rules = [...new Set([...alerts.map(({ rule }) => rule), query.rule].filter(Boolean))].sort(naturally);
    byId("page").replaceChildren(
      heading("Alerts", `${clock.span(period.first, period.last, true)} · ${clock.zone}`),
      controls(nodeChooser(page, nodes), periodChooser(page, period)),
      controls(field("Rule", select([["", "All rules"], ...rules.map((rule) => [rule, rule])], query.rule ?? "", (rule) => go({ rule }), { id: "rule" })),
        field("State", select([["", "Open and ended"], ["1", "Open"]], query.open ?? "", (open) => go({ open }), { id: "open" })),
        element("div", { className: "actions" }, exportMenu(asking, [["Alerts (CSV)", "alert-list", "csv"], ["Alerts (GeoJSON)", "alert-list", "geojson"], REPORT_EXPORT]))),
      card("alerts", ""));
  } else if (!page.isCurrent() || JSON.stringify(alerts) === alertsShown) return;
  alertsShown = JSON.stringify(alerts);
  const title = `${counted(alerts.length, "alert")}, ${alerts.filter(({ open }) => open).length} open`;
  const caption = `Open ones come first, then the newest.${more ? " There are more: choose a shorter period, or export them." : ""}`;
  const list = alerts.length ? card("alerts", title, caption, alertsTable(alerts, clock)) : card("alerts", "No alerts", "", empty("No rule held in this period."));
  list.classList.add("wide");
  byId("alerts").replaceWith(list);
}, { every_s: 10 });

"use strict";
// The offline report. What follows the # in its address holds the node and the period.

async function openReport() {
  const packed = Uint8Array.from(atob(byId("summary").textContent), (char) => char.charCodeAt(0));
  const report = await new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
  const { views } = report, clock = new Clock(views[0].zone, report.dated);
  const names = new Map(Object.entries(report.names ?? {})), nameOf = (node) => names.get(node) ?? node;
  const asked = () => new URLSearchParams(location.hash.slice(1));

  function link({ first, last, ...changes }) {
    const ends = first === undefined ? [] : first === null ? [null, null] : tidied(clock, first, last).map((time) => clock.write(time));
    const query = asked();
    for (const [key, value] of Object.entries({ ...changes, from: ends[0], to: ends[1] })) {
      if (value === null) query.delete(key);
      else if (value !== undefined) query.set(key, value);
    }
    return `#${query.toString().replaceAll("%3A", ":")}`;
  }
  const go = (changes) => { location.hash = link(changes); };

  async function show() {
    delete document.body.dataset.shown;
    const query = asked(), own = views.filter(({ node }) => node === query.get("node"));
    const whole = own.find(({ unit }) => unit === query.get("unit")) ?? own[0] ?? views[0];
    const [first, last] = [clock.read(query.get("from")) || whole.first, clock.read(query.get("to"), true) || whole.last];
    const inside = first < last && first < whole.last && last > whole.first;
    const view = { ...narrowed(views, whole, ...(inside ? [first, last] : [whole.first, whole.last]), clock), calibrations: report.calibrations };
    const warnings = [
      ...(query.has("node") && !own.length ? [`This report has no node ${query.get("node")}.`] : []),
      ...(inside ? [] : ["This report does not cover that period, so all of it is shown."]),
      ...(report.warnings ?? []),
    ];
    const label = (each) => (each.nodes ? `All ${each.nodes.length} nodes` : nameOf(each.node)) + (each.units.length > 1 ? ` (${each.unit})` : "");
    const choose = (at) => go({ node: views[at].node, unit: whole.units.length > 1 ? views[at].unit : null });
    await showPeriod(byId("period"), view, { clock, nameOf, link, go, warnings, notes: report.notes ?? [], backdrop: report.backdrop }, [
      field("Showing", select(views.map((each, at) => [at, label(each)]), views.indexOf(whole), choose, { id: "view" })),
      clock.dated && periodFields(clock, view.first, view.last, (from, to) => go({ first: from, last: to })),
      element("div", { className: "actions" }, button("Whole period", () => go({ first: null }), { disabled: !view.narrowed }), button("Print", () => print())),
    ]);
    document.body.dataset.shown = location.hash;
  }
  addEventListener("hashchange", () => { scrollTo(0, 0); show(); });
  await show();
}

openReport();

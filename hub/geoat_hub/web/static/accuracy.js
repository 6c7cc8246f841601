"use strict";
// Precision and recall on this city's random clips, and thresholds that would do better.

const percent = (share) => `${Math.round(100 * share)}%`;
const quiet = (text) => element("span", { className: "quiet" }, text);

function estimate({ hits, of, value, low, high }) {
  if (value == null) return quiet(`too few (${hits} of ${of})`);
  const bar = element("span", { className: "interval" },
    element("i", { style: `left: ${100 * low}%; width: ${100 * (high - low)}%` }), element("u", { style: `left: ${100 * value}%` }));
  return element("div", { className: "estimate" }, element("b", {}, percent(value)), bar, quiet(`${Math.round(100 * low)}–${percent(high)} (${hits} of ${of})`));
}

function classTable(rows, picked, onchange) {
  const suggested = (_, { label, suggestion }) => suggestion && element("label", { className: "suggested" },
    element("input", { type: "checkbox", name: label, checked: picked.has(label), onchange: ({ target }) => onchange(label, target.checked) }),
    element("b", {}, suggestion.threshold.toFixed(2)), quiet(`F1 ${suggestion.f1_now.toFixed(2)} → ${suggestion.f1_expected.toFixed(2)}`));
  return table([
    ["Class", (row) => row.label],
    ["Heard in", (row) => row.recall.of, numeric((heard, { clips }) => `${heard} of ${clips}`)],
    ["Precision", (row) => row.precision.value, (_, row) => estimate(row.precision)],
    ["Recall", (row) => row.recall.value, (_, row) => estimate(row.recall)],
    ["Threshold", (row) => row.threshold, numeric((threshold) => threshold.toFixed(2))],
    ["Suggested", (row) => row.suggestion?.threshold, suggested],
  ], rows, 1, true);
}

function classCard({ classes, replaced }, { hub, query }) {
  const met = classes.filter(({ precision, recall }) => precision.of + recall.of), better = classes.filter(({ suggestion }) => suggestion);
  const picked = new Set(better.map(({ label }) => label)), sent = element("span", { id: "sent", role: "status" });
  const whom = query.node ?? "all nodes", isAdmin = hub.user.rights.includes("admin");
  const order = button(`Send the ticked thresholds to ${whom}`, guarded(async () => {
    const thresholds = Object.fromEntries(better.filter(({ label }) => picked.has(label)).map(({ label, suggestion }) => [label, suggestion.threshold]));
    const answer = await api("/accuracy/order", {}, { method: "POST", body: { node: query.node, thresholds } });
    order.disabled = true;
    sent.textContent = `Sent as order ${answer.order}. Clips that come from now on will show its effect.`;
  }), { className: "primary", id: "send" });
  const pick = (label, wanted) => { picked[wanted ? "add" : "delete"](label); order.disabled = !picked.size; };
  const line = (text, rows) => rows.length > 0 && element("p", { className: "caption" }, `${text}: ${rows.map(({ label }) => label).join(", ")}.`);
  const action = !better.length ? quiet("No other threshold is shown to be better. That takes 10 clips with a class, and 10 without.")
    : replaced ? quiet("The nodes' latest clips are from another model, which these thresholds do not fit.")
    : isAdmin ? [order, sent] : quiet("An administrator can send these thresholds to the nodes.");
  const made = card("classes", "By class",
    "Precision: how many of the tags were right. Recall: how much of what was heard was tagged. Bars are 95% intervals. A suggestion's F1 is from clips that it was not chosen on.",
    met.length > 0 && classTable(met, picked, pick),
    line("Neither heard nor tagged", classes.filter((row) => !met.includes(row) && !row.screened)),
    line("Not measured, since the nodes pass over windows with a hint of them", classes.filter(({ screened }) => screened)),
    element("div", { id: "order", className: "controls" }, action));
  made.classList.add("wide");
  return made;
}

startPage(async (page) => {
  const { hub, query, go } = page;
  const [figures, { counts, sampling }, { nodes }] = await Promise.all([api("/accuracy", { node: query.node, model: query.model }), api("/clips"), api("/nodes")]);
  if (!page.isCurrent()) return;
  const { model, models, clips, voices } = figures, samplers = Object.values(sampling);
  const toReview = hub.user.rights.includes("listen") ? element("a", { href: "/review?show=random" }, "Label them") : "labelling takes a user made with --clips";
  const advice = samplers.length || counts.random.waiting ? "Label clips that were drawn at random, and the figures appear here."
    : "No node samples clips. Set clips_a_day in a node's own config. Imported clips do not count, since no model has heard them.";
  byId("page").replaceChildren(
    heading("Accuracy", "Of the published tags, by your labels of clips that were drawn at random"),
    controls(nodeChooser(page, nodes), models.length > 0 && field("Model", select(models.map((each) => [each.model, `${each.model} (${each.clips})`]), model, (chosen) => go({ model: chosen }), { id: "model" }))),
    tiles([
      ["Random clips labelled", clips, null, `from ${counted(figures.nodes, "node")}`],
      ["Random clips waiting", counts.random.waiting, null, toReview],
      ["Nodes that sample", samplers.length, `of ${nodes.length}`, `up to ${counted(samplers.reduce((sum, { a_day }) => sum + a_day, 0), "clip")} a day`],
      ["Voices that passed the filter", voices.hits, `of ${voices.of}`, voices.value == null ? "too few for a share" : `${percent(voices.low)} to ${percent(voices.high)} of clips that were not deleted`],
    ]),
    clips ? classCard(figures, page) : Object.assign(card("classes", "No figures yet", "", empty(advice)), { className: "card wide" }));
});

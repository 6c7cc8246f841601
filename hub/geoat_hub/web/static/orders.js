"use strict";
// Orders to the fleet: sending them, who has caught up, and the log.

const UPLOAD_BYTES = 4_000_000;
const NODE_STATES = { "caught up": "good", working: "alert", behind: "alert", refused: "bad", "other key": "bad", "no key": "" };
const ENTRY_STATES = { standing: ["Standing", "good"], staged: ["Rolling out", "alert"], stopped: ["Stopped", "bad"], withdrawn: ["Rolled back", ""] };
const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const listed = (text) => text.split(",").map((item) => item.trim()).filter(Boolean);
const input = (name, properties) => element("input", { name, autocomplete: "off", ...properties });
const choice = (name, options, onchange = () => {}) => select(options, options[0][0], onchange, { name });
const quiet = (text) => text && element("span", { className: "quiet" }, text);
const nodesField = () => field("Nodes", input("nodes", { required: true, placeholder: "pole-17, bus-* or *", autocapitalize: "off" }));

let overviewShown, refresh;

// `send` takes the form's fields and a way to show progress, and gives the hub's answer.
function orderForm(action, send, ...fields) {
  const said = element("output", {}), submit = element("button", { className: "primary" }, action);
  const say = (text, className = "") => Object.assign(said, { textContent: text, className });
  const onsubmit = async (event) => {
    event.preventDefault();
    submit.disabled = true;
    try {
      const { number } = await send(form.elements, say);
      form.reset();
      form.elements.kind?.dispatchEvent(new Event("change"));
      say(`Order ${number} is sent.`);
      await refresh();
    } catch (error) {
      say(capitalised(error.message), "over");
    }
    submit.disabled = false;
  };
  const form = element("form", { className: "order", onsubmit }, ...fields, element("footer", {}, submit, said));
  return form;
}

function thresholdsOf(text) {
  return Object.fromEntries(listed(text).map((pair) => {
    const [, label, score] = pair.match(/^([^=]+)=\s*(\d*\.?\d+)$/) ?? [];
    if (!label) throw new Error(`write “${pair}” as LABEL=SCORE, such as Siren=0.7`);
    return [label.trim(), Number(score)];
  }));
}

async function sendSettings({ nodes, threshold, withhold, coarsen, rules, scores, bands, drop }) {
  const settings = {
    threshold: threshold.value.trim() ? thresholdsOf(threshold.value) : null, withhold: withhold.value.trim() ? listed(withhold.value) : null,
    coarsen: coarsen.value || null, rules: (await rules.files[0]?.text()) ?? null, scores: scores.value || null, bands: bands.value || null,
  };
  return api("/orders/settings", {}, { method: "POST", body: { nodes: nodes.value, settings, reset: listed(drop.value) } });
}

function settingsCard() {
  const onOrOff = [["", "As it is"], ["true", "On"], ["false", "Off"]];
  const keys = { threshold: "Thresholds", withhold: "Withheld classes", coarsen: "Coarsening", rules: "Rules", scores: "Scores", bands: "Bands" };
  return card("settings", "Change settings", "What you leave empty stays as it is. Privacy never gets looser than a node's own config.",
    orderForm("Send", sendSettings, nodesField(),
      field("Thresholds", input("threshold", { placeholder: "Siren=0.7, Music=0.6" })),
      field("Withhold", input("withhold", { placeholder: "Speech, Singing" })),
      field("Coarsen to metres", input("coarsen", { type: "number", min: 1, max: 100000 })),
      field("All scores in records", choice("scores", onOrOff)), field("Bands in records", choice("bands", onOrOff)),
      field("Rule file", input("rules", { type: "file" })),
      field("Reset to the config", choice("drop", [["", "Nothing"], ...Object.entries(keys)]))));
}

async function sendRollout({ nodes, kind, files, first, watch, pace }, say) {
  const chosen = [...files.files].filter((file) => !file.name.startsWith(".") && file.webkitRelativePath.split("/").length <= 2);
  if (kind.value === "model" && !chosen.some(({ name }) => name === "bundle.json")) throw new Error("choose a model's folder, which has a bundle.json");
  const upload = [...crypto.getRandomValues(new Uint32Array(4))].map((part) => part.toString(16).padStart(8, "0")).join("");
  const total = chosen.reduce((sum, { size }) => sum + size, 0);
  let sent = 0;
  for (const file of chosen) {
    for (let offset = 0; offset < Math.max(1, file.size); offset += UPLOAD_BYTES) {
      say(`Uploading, ${Math.floor(100 * sent / (total || 1))}%`);
      const body = file.slice(offset, offset + UPLOAD_BYTES);
      const response = await fetch(address(`/api/v1/orders/uploads/${upload}/${encodeURIComponent(file.name)}`, { offset }), { method: "PUT", body });
      if (!response.ok) throw new Error((await response.json().catch(() => null))?.error ?? `the hub answered ${response.status}`);
      sent += body.size;
    }
  }
  say(kind.value === "model" ? "Testing the model…" : "Making the pack…");
  const body = { nodes: nodes.value, kind: kind.value, upload, first: first.value, watch: watch.value, at_once: pace.value === "at once" };
  return api("/orders/rollouts", {}, { method: "POST", body });
}

function rolloutCard() {
  const files = input("files", { type: "file", required: true, webkitdirectory: true }), filesField = field("The bundle's folder", files);
  const onKind = (kind) => {
    Object.assign(files, { webkitdirectory: kind === "model", value: "" });
    filesField.firstChild.textContent = kind === "model" ? "The bundle's folder" : "An extract or a pack";
  };
  return card("rollout", "Roll out a model or a map", "A few nodes go first. If they do badly, the hub stops and rolls back.",
    orderForm("Roll out", sendRollout, nodesField(), field("What", choice("kind", [["model", "A model"], ["map", "A map"]], onKind)), filesField,
      field("Pace", choice("pace", [["stages", "In stages"], ["at once", "All at once, unwatched"]])),
      field("Nodes that go first", input("first", { type: "number", min: 1, defaultValue: 3, required: true })),
      field("Minutes to watch a stage", input("watch", { type: "number", min: 0.1, step: "any", defaultValue: 15, required: true }))));
}

const confirmed = (question, method, path) => guarded(async () => {
  if (!confirm(question)) return;
  await api(path, {}, { method });
  await refresh();
});

function followersCard(nodes) {
  const rows = table([
    ["Node", nameOfRow],
    ["State", (row) => row.state, (state, { offline, refused }) => [chip(capitalised(state), NODE_STATES[state]), offline && chip("Offline"), refused && element("div", { className: "fault" }, refused)]],
    ["Model", (row) => row.model], ["Ordered map", (row) => row.map], ["Orders", ({ orders }) => orders.join(", ") || null],
  ], nodes);
  return card("followers", "Nodes", "Those that need attention come first.", nodes.length ? scrolling(rows) : empty("No node has reported yet."));
}

function logCard(log, clock) {
  const rollBack = ({ number, text }) => button("Roll back", confirmed(`Roll back order ${number} on all its nodes?\n${text}`, "DELETE", `/orders/${number}`));
  const rules = (text) => text && element("details", {}, element("summary", {}, "Show the rules"), element("pre", {}, text));
  const rows = table([
    ["No.", (entry) => entry.number], ["When", (entry) => secondsOf(entry.time), (time) => clock.moment(time)],
    ["Who", (entry) => entry.who], ["Nodes", (entry) => entry.pattern],
    ["What", (entry) => entry.text, (text, entry) => [capitalised(text), quiet(entry.progress && capitalised(entry.progress)), rules(entry.rules)]],
    ["State", (entry) => entry.state, (state) => state && chip(...ENTRY_STATES[state])],
    ["Undo", (entry) => ["standing", "staged"].includes(entry.state) || null, (counts, entry) => counts && rollBack(entry)],
  ], log);
  return card("log", "Log", `Who ordered what, the newest first. Times are in ${clock.zone}.`, log.length ? scrolling(rows) : empty("Nothing has been ordered yet."));
}

function summary({ nodes, log, key }) {
  const count = (...states) => nodes.filter(({ state }) => states.includes(state)).length, refused = count("refused");
  const running = log.find(({ state }) => state === "staged");
  return tiles([
    ["Caught up", String(count("caught up")), `of ${nodes.length}`, key ? `Key ${key}` : "Download the key, and give it to each node."],
    ["On their way", String(count("working", "behind")), "", "Fetching, or off"],
    ["Refused", String(refused), "", "The list says why", refused ? "warn" : ""],
    ["Take no orders", String(count("no key", "other key")), "", "No key, or another hub's"],
    ["Rolling out", running ? `No. ${running.number}` : "Nothing", "", running ? capitalised(running.progress) : ""],
  ]);
}

startPage(async ({ clock, isCurrent }) => {
  refresh = async () => {
    const overview = await api("/orders");
    if (!isCurrent() || JSON.stringify(overview) === overviewShown) return;
    overviewShown = JSON.stringify(overview);
    byId("figures").replaceWith(summary(overview));
    for (const made of [followersCard(overview.nodes), logCard(overview.log, clock)]) {
      const top = byId(made.id).querySelector(".scrolling")?.scrollTop;
      made.classList.add("wide");
      byId(made.id).replaceWith(made);
      made.querySelector(".scrolling")?.scrollTo({ top });
    }
  };
  if (!byId("log")) {
    byId("page").replaceChildren(
      heading("Orders", "Settings, models and maps, signed by the hub and sent through the broker."),
      controls(element("div", { className: "actions" },
        button("Download the key", () => element("a", { href: "/api/v1/orders/key", download: "fleet.key" }).click()),
        button("Rotate the key", confirmed("Make a new key? Nodes follow by themselves.", "POST", "/orders/key")),
        button("Roll back everything", confirmed("Take back every order, also those that withhold classes or coarsen positions? Each node goes back to its own config.", "DELETE", "/orders/all")))),
      tiles([]), settingsCard(), rolloutCard(), card("log", ""), card("followers", ""));
  }
  await refresh();
}, { every_s: 3 });

"use strict";
// Labelling clips. The next clip is fetched and drawn while this one plays.

const SHOWN = [["all", "All unlabelled"], ["random", "Drawn at random"], ["chosen", "Chosen by the model"], ["imported", "Imported"], ["labelled", "Labelled, newest first"]];
const UNDONE_STEPS = 50, REMEMBERED_CLIPS = 4000;
const player = new Player(), ticks = new Ticks();
// `ahead` holds promises of clips, `seen` the numbers not to be given again, and `steps` how to undo each deed.
const review = { page: null, clip: null, ahead: [], seen: [], steps: [], counts: null, sampling: {} };

const send = (method, path, body = {}) => api(path, {}, { method, body });
const say = (text) => { byId("said").textContent = text; };

// Keys take effect in order, so those typed while a clip is being saved go to the next.
let deeds = Promise.resolve(), pending = 0;
const inTurn = (work) => (...given) => {
  document.body.dataset.pending = ++pending;
  deeds = deeds.then(async () => {
    await guarded(work)(...given);
    if (review.clip?.problem && byId("problem").hidden) showProblem(review.clip.problem);
    document.body.dataset.pending = --pending;
  });
  return deeds;
};

async function fetchClip() {
  const { query, hub } = review.page, { seen } = review;
  const { clip } = await send("POST", "/clips/next", { show: query.show, node: query.node, without: seen.slice(-REMEMBERED_CLIPS) });
  if (!clip) return null;
  seen.push(clip.number);
  const streets = hub.map && clip.position ? api(`/clips/${clip.number}/streets`).catch(() => null) : null;
  const sound = await loadSound(clip.number).catch((problem) => { clip.problem = problem; });
  // A class that was added after it was labelled has not been listened for.
  if (clip.labels) clip.labels.unsure.push(...ticks.classes.filter(({ number }) => number > clip.labels.offered).map(({ name }) => name));
  return Object.assign(clip, { sound, backdrop: await streets });
}

async function advance() {
  const waiting = await review.ahead.shift();
  if (!waiting) present(null, "Fetching…");
  present(waiting ?? await fetchClip());
  if (review.clip && !review.ahead.length) review.ahead.push(fetchClip().catch(() => null));
}

function whyTaken({ why, about }) {
  return {
    random: "Drawn at random. The model's guesses are hidden, so that they do not steer the measurement.",
    unsure: `Chosen because the model is unsure of ${about}. Its scores stand by the classes.`,
    alert: `Chosen because it started the alert “${about}”. The model's scores stand by the classes.`,
    imported: `Imported: ${about}.`,
  }[why];
}

function placeCard(clip) {
  const { position, coarsen, level, backdrop } = clip;
  if (!position) return card("place", "Place", "", empty("Unknown"));
  const made = card("place", "Place", `${position.lat.toFixed(5)}, ${position.lon.toFixed(5)}${coarsen ? `, in a cell of ${coarsen} m` : ""}`);
  const site = { ...position, name: nameOfRow(clip), lines: [], LAeq: level?.LAeq };
  const holder = element("div", { className: "chart" });
  holder.draw = () => {
    const { data, layout } = mapFigure({ sites: [site], unit: level?.unit, backdrop, height: 210 }, !TOUCH && "pan");
    holder.drawnAt = holder.clientWidth;
    // One point needs no key.
    return Plotly.react(holder, data.filter(({ marker }) => !marker?.colorbar), { ...layout, width: holder.clientWidth, margin: { ...layout.margin, b: 0 } }, { displayModeBar: false });
  };
  made.append(holder);
  return made;
}

function nothingLeft() {
  const any = Object.values(review.counts).some(({ waiting, labelled }) => waiting + labelled);
  if (any) return "No clip is left here. Reload the page for those that you skipped, or that have come since.";
  return Object.keys(review.sampling).length ? "No clip has come yet." : "No node samples clips. Set clips_a_day in a node's own config, or use geoat-hub clips import.";
}

function present(clip, why = nothingLeft()) {
  review.clip = clip;
  document.body.dataset.clip = clip?.number ?? "";
  player.show(clip?.sound);
  ticks.show(clip?.labels, clip?.guesses);
  const facts = clip && [nameOfRow(clip), clip.start && review.page.clock.moment(secondsOf(clip.start)), clip.level && `${decimal(clip.level.LAeq)} ${clip.level.unit}`];
  const caption = clip && `${whyTaken(clip)}${clip.labeller ? ` Labelled by ${clip.labeller}.` : ""}`;
  byId("clip").replaceWith(clip ? card("clip", facts.filter(Boolean).join(" · "), caption, player.view) : card("clip", "No clip", "", empty(why)));
  byId("clip").classList.toggle("wide", !clip);
  allCharts().forEach((holder) => Plotly.purge(holder));
  byId("place").replaceWith(clip ? placeCard(clip) : element("div", { id: "place", hidden: true }));
  ticks.view.hidden = !clip;
  for (const command of byId("commands").children) command.disabled = command.id === "undo" ? !review.steps.length : !clip;
  setTimeout(drawCharts, 50); // the sound starts first
}

function count({ counts }) {
  review.counts = counts;
  const sum = (what) => Object.values(counts).reduce((total, origin) => total + origin[what], 0).toLocaleString("en");
  byId("progress").textContent = `${sum("waiting")} waiting · ${sum("labelled")} labelled, ${counts.random.labelled.toLocaleString("en")} of them random`;
}

function remember(undo) {
  review.steps = [...review.steps.slice(1 - UNDONE_STEPS), undo];
  byId("undo").disabled = false;
}

// Does something to this clip and goes on. Undoing it brings the clip back with its ticks.
const leaving = (act, takeBack) => inTurn(async () => {
  const { clip } = review, { labels } = ticks;
  if (!clip) return;
  say(await act(clip, labels));
  remember(async () => {
    await takeBack(clip);
    if (review.clip) review.ahead.unshift(review.clip);
    present(clip);
    ticks.show(labels, clip.guesses);
    say(`Back at clip ${clip.number}.`);
  });
  await advance();
});

const save = leaving(async ({ number, sound }, labels) => {
  if (!sound) throw new Error("A clip that cannot be heard cannot be labelled. Skip it, or delete it.");
  count(await send("PUT", `/clips/${number}/labels`, labels));
  const unsure = labels.unsure.length > 3 ? [`${labels.unsure.length} unsure`] : labels.unsure.map((name) => `${name}?`);
  return `Saved clip ${number}: ${[...labels.heard, ...unsure].join(", ") || "none of the classes"}.`;
}, async ({ number, labels }) => count(await (labels ? send("PUT", `/clips/${number}/labels`, labels) : send("DELETE", `/clips/${number}/labels`))));

const remove = leaving(async ({ number }) => {
  count(await send("DELETE", `/clips/${number}`));
  return `Deleted clip ${number}. That can be undone for 5 minutes.`;
}, async ({ number }) => count(await send("POST", `/clips/${number}/restore`)));

const skip = leaving(({ number }) => `Skipped clip ${number}.`, () => {});

const undo = inTurn(async () => {
  await review.steps.pop()?.();
  byId("undo").disabled = !review.steps.length;
});

const findOrAdd = inTurn(async (typed, alwaysAdd) => {
  const exact = ticks.classes.find(({ name }) => name.toLowerCase() === typed.toLowerCase())?.name;
  const known = exact ?? (!alwaysAdd && ticks.matching(typed)[0]);
  if (known) return ticks.press(known);
  const { name, classes } = await send("POST", "/classes", { name: typed });
  ticks.offer(classes);
  ticks.press(name);
  say(`Added the class ${name}.`);
  remember(async () => {
    ticks.offer((await send("DELETE", `/classes/${classes.find((each) => each.name === name).number}`)).classes);
    say(`Removed the class ${name}.`);
  });
});

function finder() {
  const input = element("input", { id: "find", placeholder: "Find or add a class  ( / )", ariaLabel: "Find or add a class", maxLength: 60, autocomplete: "off" });
  input.oninput = () => {
    const typed = input.value.trim(), [first] = ticks.matching(typed);
    ticks.filter(typed);
    say(!typed ? "" : first ? `Enter ticks ${first}. Shift+Enter adds the class “${typed}”.` : `Enter adds the class “${typed}”.`);
  };
  input.onkeydown = ({ key, shiftKey, isComposing }) => {
    if (isComposing || (key !== "Enter" && key !== "Escape")) return;
    if (key === "Enter" && input.value.trim()) findOrAdd(input.value.trim(), shiftKey);
    input.value = "";
    input.oninput();
    input.blur();
  };
  return input;
}

const COMMANDS = [
  ["save", "Save and next", "Enter", "Enter", save],
  ["play", "Play", " ", "Space", () => player.toggle()],
  ["doubt", "The rest unsure", "?", "?", inTurn(() => ticks.doubtTheRest())],
  ["skip", "Skip", "ArrowRight", "→", skip],
  ["undo", "Undo", "Backspace", "⌫", undo],
  ["delete", "Delete", "Delete", "Del", remove],
];

addEventListener("keydown", (event) => {
  const { key, target } = event, pressesItself = target.matches("button, a") && (key === "Enter" || key === " ");
  if (!review.page || event.ctrlKey || event.metaKey || event.altKey || target.matches("input, select") || pressesItself) return;
  const name = ticks.withKey(key.toLowerCase());
  const act = key === "/" ? () => byId("find").focus() : name ? inTurn(() => ticks.press(name)) : COMMANDS.find((command) => command[2] === key)?.[4];
  if (!act) return;
  event.preventDefault();
  if (!event.repeat) act(); // a key that is held would save clips that nobody heard
});
// After a click, Enter must save, and not press that button again.
addEventListener("mousedown", (event) => event.target.closest("#labels button") && event.preventDefault());

startPage(async (page) => {
  await deeds;
  const [overview, { classes }, { nodes }] = await Promise.all([api("/clips"), api("/classes"), api("/nodes")]);
  if (!page.isCurrent()) return;
  Object.assign(review, { page, clip: null, ahead: [], seen: [], steps: [], sampling: overview.sampling });
  const commands = COMMANDS.map(([id, text, , key, act]) => (
    element("button", { id, type: "button", className: id === "save" ? "primary" : "", onclick: () => act() }, text, element("kbd", {}, key))));
  const labels = card("labels", "What do you hear?", "A key ticks its class, and a second press marks it unsure. What you leave counts as not heard.",
    ticks.view, element("div", { id: "commands", className: "controls" }, commands, finder()), element("p", { id: "said", className: "caption", role: "status" }));
  labels.classList.add("wide");
  byId("page").classList.add("review");
  byId("page").replaceChildren(
    controls(heading("Review", element("span", { id: "progress" }), "The hub logs who listens."),
      field("Clips", select(SHOWN, page.query.show ?? "all", (show) => page.go({ show }), { id: "show" })), nodeChooser(page, nodes)),
    element("div", { id: "clip" }), element("div", { id: "place" }), labels);
  ticks.offer(classes);
  count(overview);
  await inTurn(advance)();
  if (!byId("problem").hidden) throw new Error(byId("problem").textContent);
});

"use strict";
// What every page of the hub uses, beside common.js. docs/hub-pages.md says how to add a page.

const secondsOf = (iso) => (iso ? Date.parse(iso) / 1000 : null);
const now = () => Math.floor(Date.now() / 1000);
const ago = (iso, time = now()) => (time - secondsOf(iso) < 30 ? "just now" : `${duration(Math.round((time - secondsOf(iso)) / 10) * 10)} ago`);
const asked = () => Object.fromEntries(new URLSearchParams(location.search));

// Empty values are left out.
function address(path, query = {}) {
  const text = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value != null && value !== "")));
  return text ? `${path}?${text.replaceAll("%3A", ":")}` : path;
}

// Calls the JSON API. A failure is thrown with the hub's own words.
async function api(path, query, { method = "GET", body } = {}) {
  const options = { method, headers: { "Content-Type": "application/json" }, body: body && JSON.stringify(body) };
  const response = await fetch(address(`/api/v1${path}`, query), options).catch(() => { throw new Error("The hub does not answer."); });
  if (response.status === 401 && path !== "/session") location.assign(address("/login", { next: location.pathname + location.search }));
  const answer = await response.json().catch(() => null);
  if (!response.ok) throw new Error(answer?.error ?? `The hub answered ${response.status}.`);
  return answer;
}

function showProblem(error) {
  const text = error?.message ?? "";
  Object.assign(byId("problem"), { hidden: !error, textContent: text.charAt(0).toUpperCase() + text.slice(1) });
}

// Runs `work`, and shows its failure on the page.
const guarded = (work) => async (...given) => {
  try {
    await work(...given);
    showProblem(null);
  } catch (error) {
    showProblem(error);
  }
};

// Calls show(page) now, whenever the address changes, and after each `every_s` while the tab is in view.
// `page` has hub (what /hub answers), clock, query, link(changes), go(changes), isCurrent() and isRefresh.
function startPage(show, { every_s } = {}) {
  let turn = 0, timer;
  const run = async (isRefresh = false) => {
    const mine = ++turn;
    clearTimeout(timer);
    document.body.setAttribute("aria-busy", !isRefresh);
    if (!isRefresh) delete document.body.dataset.shown;
    if (!(isRefresh && document.hidden)) {
      await guarded(async () => {
        const hub = await api("/hub"), clock = new Clock(hub.timezone);
        const link = ({ first, last, ...changes }) => {
          const [from, to] = first === undefined ? [] : tidied(clock, first, last).map((time) => clock.write(time));
          return address(location.pathname, { ...asked(), ...changes, ...(from && { from, to }) });
        };
        const go = (changes) => { history.pushState(null, "", link(changes)); return run(); };
        await show({ hub, clock, query: asked(), link, go, isRefresh, isCurrent: () => mine === turn });
      })();
    }
    if (mine !== turn) return;
    document.body.setAttribute("aria-busy", false);
    document.body.dataset.shown = location.search;
    if (every_s) timer = setTimeout(() => run(true), 1000 * every_s);
  };
  addEventListener("popstate", () => run());
  run();
}

const heading = (title, ...lines) => element("div", { className: "heading wide" }, element("h1", {}, title), lines.map((line) => element("p", {}, line)));
const controls = (...content) => element("div", { className: "controls wide" }, ...content);
const empty = (text) => element("p", { className: "empty" }, text);
const nameOfRow = ({ name, node }) => name ?? node;

function nodeChooser({ query, go }, nodes) {
  const options = nodes.map((row) => [row.node, row.name ? `${row.name} (${row.node})` : row.node]).sort((a, b) => naturally(a[1], b[1]));
  const pattern = query.node && !nodes.some(({ node }) => node === query.node) ? [[query.node, query.node]] : [];
  return field("Node", select([["", "All nodes"], ...pattern, ...options], query.node ?? "", (node) => go({ node, unit: null }), { id: "node" }));
}

// The period that the address asks for. Without one, the `days` up to now, or up to the last day with records.
function periodOf({ hub, clock, query }, days = 1) {
  const newest = hub.last ? Date.parse(hub.last) / 1000 + DAY : Infinity, present = Math.ceil(now() / 60) * 60;
  const from = clock.read(query.from), last = clock.read(query.to, true) || (from || newest > present - DAY ? present : newest);
  const first = from || last - days * DAY;
  return { first, last, from: query.from ?? clock.write(first), to: query.to ?? clock.write(last) };
}

function periodChooser(page, { first, last }) {
  const { clock, hub, go } = page, [morning, , night] = hub.periods ?? [7, 19, 23], present = Math.ceil(now() / 60) * 60;
  const wake = Math.floor((clock.local(present) - morning * HOUR) / DAY) * DAY + morning * HOUR, midnight = Math.floor(clock.local(present) / DAY) * DAY;
  const back = (seconds) => [present - seconds, present], days = (count) => [clock.fromLocal(midnight - (count - 1) * DAY), clock.fromLocal(midnight + DAY)];
  const presets = {
    "Last 10 minutes": back(600), "Last hour": back(HOUR), "Last night": [wake - (24 - night + morning) * HOUR, wake].map((wall) => clock.fromLocal(wall)),
    Today: days(1), Yesterday: [midnight - DAY, midnight].map((wall) => clock.fromLocal(wall)), "Last 7 days": days(7), "Last 30 days": days(30), "Last year": days(365),
  };
  const exactly = (from, to) => go({ from: clock.write(from), to: clock.write(to) });
  const chosen = Object.keys(presets).find((name) => String(presets[name]) === String([first, last])) ?? "";
  return [
    field("Period", select([["", "Choose…"], ...Object.keys(presets).map((name) => [name, name])], chosen, (name) => name && exactly(...presets[name]), { id: "preset" })),
    periodFields(clock, first, last, (from, to) => exactly(Math.round(from), Math.max(Math.round(to), Math.round(from) + 5))),
  ];
}

// Each choice is a text, and the `what` and `format` of /export.
function exportMenu(query, choices) {
  const save = guarded(async (event) => {
    event.preventDefault();
    menu.open = false;
    const response = await fetch(event.target.href);
    if (!response.ok) throw new Error((await response.json()).error);
    const [, encoded, name] = response.headers.get("Content-Disposition").match(/filename(\*=utf-8'')?=?"?([^"]+)/);
    const href = URL.createObjectURL(await response.blob());
    element("a", { href, download: encoded ? decodeURIComponent(name) : name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  });
  const links = choices.map(([text, what, format]) => element("a", { href: address("/api/v1/export", { ...query, what, format }), onclick: save }, text));
  const menu = element("details", { className: "menu" }, element("summary", { className: "button" }, "Export"), element("div", {}, links));
  return menu;
}

const REPORT_EXPORT = ["Offline report (HTML)", "period", "html"];

byId("sign-out")?.addEventListener("click", guarded(async () => {
  await api("/session", {}, { method: "DELETE" });
  location.assign("/login");
}));

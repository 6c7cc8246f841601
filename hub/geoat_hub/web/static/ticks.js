"use strict";
// The classes as buttons, each with a key. A press moves one from absent to heard to unsure, and round again.

const CLASS_KEYS = [..."abcdefghijklmnopqrstuvwxyz1234567890,.;-=[]"];
const COMMONEST = ["Car", "Bus", "Tram", "Music", "Footsteps", "Wind"];
const LEAST_GUESS = 0.1;

// First letters where they are free, and then the names' other letters. A class that is added takes no other's key.
function keysOf(classes) {
  const keys = new Map(), free = new Set(CLASS_KEYS);
  const give = (name, wanted) => {
    const key = !keys.has(name) && wanted.find((each) => free.has(each));
    if (key) { keys.set(name, key); free.delete(key); }
  };
  const own = classes.filter(({ added_by }) => !added_by).slice(0, CLASS_KEYS.length);
  own.sort((a, b) => COMMONEST.includes(b.name) - COMMONEST.includes(a.name));
  for (const { name } of own) give(name, [name[0].toLowerCase()]);
  for (const { name } of own) give(name, [...name.toLowerCase()]);
  for (const { name } of own) give(name, CLASS_KEYS);
  for (const { name } of classes) give(name, [...name.toLowerCase(), ...CLASS_KEYS]);
  return keys;
}

class Ticks {
  view = element("div", { id: "ticks" });
  classes = [];
  #keys = new Map(); #states = new Map(); #guesses = null; #filter = "";

  offer(classes) {
    this.classes = classes;
    this.#keys = keysOf(classes);
    this.#draw();
  }

  show(labels, guesses) {
    this.#states = new Map(["unsure", "heard"].flatMap((state) => (labels?.[state] ?? []).map((name) => [name, state])));
    this.#guesses = guesses;
    this.#draw();
  }

  get labels() {
    const named = (state) => this.classes.map(({ name }) => name).filter((name) => this.#states.get(name) === state);
    return { heard: named("heard"), unsure: named("unsure"), offered: this.classes.at(-1)?.number };
  }

  withKey(key) { return [...this.#keys].find(([, each]) => each === key)?.[0]; }

  // Those that begin with the text come first.
  matching(text = this.#filter) {
    const place = (name) => name.toLowerCase().indexOf(text.trim().toLowerCase());
    const names = this.classes.map(({ name }) => name).filter((name) => place(name) >= 0);
    return names.sort((a, b) => Math.sign(place(a)) - Math.sign(place(b)) || naturally(a, b));
  }

  filter(text) {
    this.#filter = text;
    this.#draw();
  }

  press(name) {
    this.#states.set(name, { heard: "unsure", unsure: null, none: "heard" }[this.#states.get(name) ?? "none"]);
    this.#mark();
  }

  // For a clip in which nothing more can be made out.
  doubtTheRest() {
    const rest = this.classes.map(({ name }) => name).filter((name) => this.#states.get(name) !== "heard");
    const state = rest.every((name) => this.#states.get(name)) ? null : "unsure";
    for (const name of rest) this.#states.set(name, state);
    this.#mark();
  }

  #draw() {
    this.view.replaceChildren(...this.matching().map((name) => {
      const guess = this.#guesses?.[name] >= LEAST_GUESS && element("small", { title: "The model's score" }, this.#guesses[name].toFixed(2));
      return element("button", { type: "button", name, title: name, onclick: () => this.press(name) },
        element("kbd", {}, this.#keys.get(name) ?? ""), element("span", {}, name), guess);
    }));
    this.#mark();
  }

  #mark() {
    const implied = this.classes.filter(({ name }) => this.#states.get(name) === "heard").map(({ implies }) => implies);
    for (const tick of this.view.children) {
      const state = this.#states.get(tick.name);
      tick.setAttribute("aria-pressed", { heard: true, unsure: "mixed" }[state] ?? false);
      tick.classList.toggle("implied", !state && implied.includes(tick.name));
      tick.children[1].textContent = state === "unsure" ? `${tick.name}?` : tick.name;
    }
  }
}

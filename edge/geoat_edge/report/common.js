"use strict";
// Elements, tables, numbers and times, for the report and the hub. Names and labels only ever become text nodes.

const HOUR = 3600, DAY = 86400;
const byId = (id) => document.getElementById(id);
const decimal = (value) => (value == null ? "–" : value.toFixed(1));
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const naturally = new Intl.Collator("en", { numeric: true }).compare;

// Children that are null or false are left out.
function element(name, properties, ...children) {
  const made = Object.assign(document.createElement(name), properties);
  made.append(...children.flat().filter((child) => child != null && child !== false));
  return made;
}

const button = (text, onclick, properties) => element("button", { type: "button", onclick, ...properties }, text);
const field = (label, input) => element("label", { className: "field" }, element("span", {}, label), input);
const chip = (text, kind = "") => element("span", { className: `chip ${kind}` }, text);
const notes = (texts) => element("ul", { className: "notes" }, texts.map((text) => element("li", {}, text)));

// `options` are pairs of value and text.
function select(options, value, onchange, properties) {
  const made = element("select", { onchange: () => onchange(made.value), ...properties }, options.map(([key, text]) => new Option(text, key)));
  made.value = value;
  return made;
}

function card(id, heading, caption, ...content) {
  return element("section", { id, className: "card" },
    element("header", {}, element("h2", {}, heading), element("div", { className: "tools" })),
    caption ? element("p", { className: "caption" }, caption) : null, ...content);
}

// Each figure is a name, a value, a unit and a detail, and optionally a class.
function tiles(figures) {
  return element("dl", { id: "figures", className: "tiles" }, figures.map(([name, value, unit, detail, className = ""]) => (
    element("div", { className }, element("dt", {}, name),
      element("dd", { className: "value" }, value, unit ? element("small", {}, unit) : null), element("dd", { className: "detail" }, detail)))));
}

// A column is its heading, a row's value, and optionally that value's cell. Headings sort. On a phone, rows become cards.
function table(columns, rows, sortedBy = null, descending = false) {
  const compare = (a, b) => (typeof a === "string" ? naturally(a, b) : a - b);
  const order = (a, b) => (a == null) - (b == null) || (a == null ? 0 : (descending ? -1 : 1) * compare(a, b));
  const sorted = sortedBy === null ? rows : [...rows].sort((a, b) => order(columns[sortedBy][1](a), columns[sortedBy][1](b)));
  const alignment = (cell) => (cell?.numeric ? "number" : "");
  const headings = columns.map(([heading, , cell], at) => {
    const onclick = () => made.replaceWith(table(columns, rows, at, at === sortedBy ? !descending : Boolean(cell?.numeric)));
    const th = element("th", { className: alignment(cell) }, button(heading, onclick));
    if (at === sortedBy) th.setAttribute("aria-sort", descending ? "descending" : "ascending");
    return th;
  });
  const line = (row) => element("tr", {}, columns.map(([heading, value, cell]) => {
    const td = element("td", { className: alignment(cell) }, cell ? cell(value(row), row) : value(row));
    td.dataset.heading = heading;
    return td;
  }));
  const made = element("table", {}, element("thead", {}, element("tr", {}, headings)), element("tbody", {}, sorted.map(line)));
  return made;
}

const numeric = (cell) => Object.assign((...given) => cell(...given), { numeric: true });
const scrolling = (content) => element("div", { className: "scrolling" }, content);

function duration(seconds) {
  const whole = Math.round(seconds), minutes = Math.round(seconds / 60), hours = Math.round(seconds / HOUR);
  const pair = (count, size, big, small) => `${Math.floor(count / size)} ${big}${count % size ? ` ${count % size} ${small}` : ""}`;
  if (whole < 60) return `${Number(seconds.toFixed(1))} s`;
  if (whole < 600) return pair(whole, 60, "min", "s");
  if (minutes < 60) return `${minutes} min`;
  return hours < 48 ? pair(minutes, 60, "h", "min") : pair(hours, 24, "days", "h");
}

// Times are seconds since 1970. They are shown in the nodes' zone, whatever the viewer's.
class Clock {
  #format; #offsets = new Map();

  // Recordings that are not `dated` count seconds from 0.
  constructor(zone, dated = true) {
    Object.assign(this, { zone, dated });
    this.#format = new Intl.DateTimeFormat("en", { timeZone: zone, timeZoneName: "longOffset" });
  }

  offset(time) {
    const quarter = Math.floor(time / 900);
    if (!this.#offsets.has(quarter)) {
      const [, sign, hours, minutes] = this.#format.format(quarter * 900_000).match(/([+−-])(\d\d):(\d\d)/) ?? [0, "+", 0, 0];
      this.#offsets.set(quarter, (sign === "+" ? 60 : -60) * (hours * 60 + Number(minutes)));
    }
    return this.#offsets.get(quarter);
  }

  local(time) { return time + this.offset(time); }
  fromLocal(wall) { return wall - this.offset(wall - this.offset(wall)); }
  iso(time) { return new Date(this.local(time) * 1000).toISOString().slice(0, 19); }

  // For an address. An hour that the clock repeats is given in UTC.
  write(time) {
    if (!this.dated) return String(time);
    const repeated = [-HOUR, HOUR].some((shift) => this.local(time + shift) === this.local(time));
    return repeated ? new Date(time * 1000).toISOString().replace(".000", "") : this.iso(time).replace(/:00$/, "");
  }

  // NaN unless `text` is a time. As an `end`, a bare date includes its day.
  read(text, end = false) {
    if (!text) return NaN;
    if (!this.dated) return Number(text);
    if (/T.*[Z+-]/.test(text)) return Date.parse(text) / 1000;
    const wall = Date.parse(text.includes("T") ? `${text}Z` : `${text}T00:00Z`) / 1000 + (end && !text.includes("T")) * DAY;
    return Number.isNaN(wall) ? wall : this.fromLocal(wall);
  }

  day(time, year = false) {
    const [weekday, day, month, inYear] = new Date(this.local(time) * 1000).toUTCString().replace(",", "").split(" ");
    return `${weekday} ${Number(day)} ${month}${year ? ` ${inYear}` : ""}`;
  }

  hour(time, seconds = false) { return this.iso(time).slice(11, seconds ? 19 : 16); }
  moment(time) { return time == null ? "unknown" : this.dated ? `${this.day(time)} ${this.hour(time, true)}` : `${Number(time.toFixed(1))} s`; }

  span(first, last, year = false) {
    if (!this.dated) return `${this.moment(first)} to ${this.moment(last)}`;
    const seconds = last - first < 600 && (first % 60 !== 0 || last % 60 !== 0), sameDay = this.day(first, true) === this.day(last, true);
    const end = `${sameDay ? "" : `${this.day(last, year)} `}${this.hour(last, seconds)}`;
    return `${this.day(first, year)} ${this.hour(first, seconds)} to ${end}`;
  }
}

// Fixed 5 dB bands, so that a colour means the same level on every map. The outer two are open.
const BAND_COLOURS = ["#4f9a94", "#6fb59b", "#9bcb8f", "#d3dc7c", "#f3c65e", "#ec8b45", "#d6503c", "#a81f4d", "#75105f", "#3d0c4a"];
const lowestBand = (unit) => (unit === "dBFS" ? -70 : 35);
const bandOf = (level, unit) => Math.min(9, Math.max(0, Math.floor((level - lowestBand(unit)) / 5)));

function levelChip(level, unit) {
  const made = chip(decimal(level), "level");
  if (level != null) Object.assign(made.style, { background: BAND_COLOURS[bandOf(level, unit)], color: bandOf(level, unit) > 5 ? "#fff" : "#101c24" });
  return made;
}

// The two ends of a period, with buttons that move and widen it. `go` takes the new ends.
function periodFields(clock, first, last, go) {
  const fine = last - first < 600, span = last - first;
  const input = (name, time) => element("input", {
    name, type: "datetime-local", step: fine ? 1 : 60, required: true, value: clock.iso(time).slice(0, fine ? 19 : 16),
  });
  const [from, to] = [input("from", first), input("to", last)];
  const onsubmit = (event) => {
    event.preventDefault();
    go(clock.read(from.value), clock.read(to.value));
  };
  from.oninput = to.oninput = () => to.setCustomValidity(clock.read(from.value) < clock.read(to.value) ? "" : "The period must start before it ends.");
  // Whole days move by the wall clock, and so does a night.
  const move = (sign) => {
    const by = sign * (span > 6 * HOUR ? Math.max(1, Math.round(span / DAY)) * DAY : span);
    go(...[first, last].map((time) => (span > 6 * HOUR ? clock.fromLocal(clock.local(time) + by) : time + by)));
  };
  const step = (text, name, onclick) => button(text, onclick, { title: name, ariaLabel: name });
  return element("form", { className: "period", onsubmit }, field("From", from), field("To", to), element("button", { className: "primary" }, "Show"),
    element("div", { className: "joined" }, step("‹", "Earlier", () => move(-1)), step("−", "Zoom out", () => go(first - span, last + span)),
      step("+", "Zoom in", () => go(first + span / 3, last - span / 3)), step("›", "Later", () => move(1))));
}

// A dragged period is rounded to what a person would type.
function tidied(clock, first, last) {
  const grain = [HOUR, 900, 300, 60, 10].find((size) => size * 30 <= last - first) ?? 1;
  const [from, to] = [first, last].map((time) => Math.round(clock.local(time) / grain) * grain - clock.offset(time));
  return [from, Math.max(to, from + 5)];
}

"use strict";
// Each function turns a view into a plotly figure for a given width. `chart` puts one on the page.

const TEAL = "#0b6e82", ORANGE = "#d9622b", NAVY = "#2b3a8c", GREY = "#b8c4cc", GRID = "#edf1f3", RED = "#c8372d";
const PRESENCE = [[0, "#f1f6f8"], [0.005, "#dcecef"], [0.15, "#9bd0d4"], [0.5, "#2a93a3"], [1, "#0b3a53"]];
// Member states report exposure from these levels up (Directive 2002/49/EC, Annex VI).
const REPORTED_FROM = { Lden: 55, Lnight: 50 };
const HOURS = [...Array(24).keys()];
const MAX_ROWS = 30;
// A finger on a chart scrolls the page.
const TOUCH = matchMedia("(pointer: coarse)").matches;
// What A4 leaves between the margins in page.css.
const PRINTED_WIDTH = 690;

// Plotly reads a little HTML in its texts.
const plain = (text) => text.replace(/[&<>]/g, (char) => `&#${char.charCodeAt(0)};`);
const isNarrow = (width) => width < 560;

function figure(data, height, { xaxis, yaxis, margin, ...rest } = {}) {
  const axis = { gridcolor: GRID, zeroline: false, automargin: true, fixedrange: true };
  const layout = {
    height,
    font: { family: getComputedStyle(document.body).fontFamily, size: 11.5, color: "#42535f" },
    margin: { l: 40, r: 10, t: 8, b: 30, ...margin },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", itemclick: false, itemdoubleclick: false },
    hoverlabel: { bgcolor: "#fff", bordercolor: GREY, font: { color: "#17252f" }, align: "left" },
    dragmode: false,
    xaxis: { ...axis, ...xaxis },
    yaxis: { ...axis, ...yaxis },
    ...rest,
  };
  return { data, layout };
}

// Adds a chart to a card. Its `draw` may be called again, and a saved picture is headed by `subject`.
function chart(section, make, subject, handlers = {}) {
  const holder = element("div", { className: "chart" });
  holder.draw = (width = holder.clientWidth) => {
    const { data, layout } = make(width), fresh = !holder.data;
    holder.drawnAt = width;
    const drawn = Plotly.react(holder, data, { ...layout, width }, { displayModeBar: false, doubleClick: false, showTips: false });
    if (fresh) for (const [name, handler] of Object.entries(handlers)) holder.on(name, handler);
    return drawn;
  };
  async function save() {
    const { data, layout } = make(1100), heading = section.querySelector("h2").textContent;
    const title = { text: plain(heading), subtitle: { text: plain(subject()) }, x: 0.01, y: 1, yanchor: "top", pad: { t: 24 } };
    holder.saved = { data, layout: { ...layout, title, margin: { ...layout.margin, t: 90 } } };
    const filename = `${heading} ${subject()}`.replace(/[^\p{L}\p{N}]+/gu, "-").slice(0, 120);
    await Plotly.downloadImage(holder.saved, { format: "png", width: 1100, height: layout.height + 90, scale: 2, filename });
  }
  section.querySelector(".tools").append(button("Save", save, { title: "Save as a picture" }));
  section.append(holder);
  return holder;
}

const allCharts = () => [...document.querySelectorAll(".chart")];
const drawCharts = () => Promise.all(allCharts().map((holder) => holder.draw()));
let printing = false;
addEventListener("resize", () => printing || allCharts().forEach((holder) => holder.drawnAt === holder.clientWidth || holder.draw()));
addEventListener("beforeprint", () => { printing = true; allCharts().forEach((holder) => holder.draw(PRINTED_WIDTH)); });
addEventListener("afterprint", () => { printing = false; drawCharts(); });

// The axis is in UTC, so that a clock change neither folds nor tears it, and its ticks are on the local clock.
function timeAxis({ first, last }, clock, width) {
  const sizes = [1, 2, 5, 10, 30, 60, 120, 300, 600, 900, 1800, HOUR, 2 * HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR, DAY, 2 * DAY, 3 * DAY, 7 * DAY, 14 * DAY];
  const wanted = (last - first) / Math.max(3, (width - 150) / 80), size = sizes.find((each) => each >= wanted) ?? Math.ceil(wanted / DAY) * DAY;
  const tickvals = [];
  for (let wall = Math.ceil(clock.local(first) / size) * size; wall <= clock.local(last); wall += size) tickvals.push(clock.fromLocal(wall));
  const ticktext = tickvals.map((time, at) => {
    if (!clock.dated) return `${time} s`;
    if (size >= DAY) return size > 7 * DAY ? clock.day(time, true).slice(4).replace(/ (\d+)$/, "<br>$1") : clock.day(time).replace(" ", "<br>");
    return clock.hour(time, size < 60) + (!at || clock.day(time) !== clock.day(tickvals[at - 1]) ? `<br>${clock.day(time)}` : "");
  });
  // The charts over time line up, where there is room for that.
  const margin = { b: 40, r: isNarrow(width) ? 20 : 40, ...(!isNarrow(width) && !printing && { l: 120 }) };
  return { xaxis: { range: [first, last], tickvals, ticktext, tickangle: 0, fixedrange: TOUCH }, margin, dragmode: !TOUCH && "zoom" };
}

const NAMED_ROWS = { type: "category", autorange: "reversed", showgrid: false, dtick: 1, ticklabelstandoff: 4 };
const touches = (end, start) => start - end < 1.5;

function stairs({ start, end }, levels) {
  const x = [], y = [];
  levels.forEach((level, at) => {
    if (at && !touches(end[at - 1], start[at])) { x.push(null); y.push(null); }
    x.push(start[at], end[at]);
    y.push(level, level);
  });
  return { x, y, mode: "lines", hoverinfo: "skip" };
}

function levelsFigure(view, clock, width) {
  const { timeline, unit } = view, short = isNarrow(width);
  const seconds = view.seconds?.start.length ? { ...view.seconds, end: view.seconds.start.map((time) => time + 1) } : null;
  const line = (steps, key, name, color, size) => ({ ...stairs(steps, steps[key]), name, line: { color, width: size } });
  const hovered = seconds ?? timeline, keys = seconds ? ["LAeq"] : ["LAFmax", "LAeq", "LA90"];
  const data = [
    line(timeline, "LAFmax", short ? "Highest" : "Highest (LAFmax)", "#eba47f", 1),
    line(timeline, "LA90", short ? "Background" : "Background (LA90)", GREY, 1.2),
    line(timeline, "LAeq", short ? "Mean" : "Mean (LAeq)", TEAL, seconds || timeline.start.length > width / 2 ? 1 : 1.8),
    ...(seconds ? [line(seconds, "LAeq", "Each second", NAVY, 1.8)] : []),
    {
      x: hovered.start.map((time, at) => (time + hovered.end[at]) / 2), y: hovered.LAeq, mode: "lines", line: { width: 0 }, showlegend: false, hoverinfo: "text",
      hovertext: hovered.start.map((time, at) => (
        [`<b>${clock.span(time, hovered.end[at])}</b>`, ...keys.map((key) => `${key} ${decimal(hovered[key][at])} ${unit}`)].join("<br>"))),
    },
  ];
  const shapes = (view.node === null ? [] : view.outages).map(({ start, end }) => (
    { type: "rect", x0: start, x1: end, yref: "paper", y0: 0, y1: 1, fillcolor: "#f9e3e0", line: { width: 0 }, layer: "below" }));
  if (hasLimit(view)) {
    const named = { showlegend: true, name: `${view.limit} dB` };
    shapes.push({ type: "line", xref: "paper", x0: 0, x1: 1, y0: view.limit, y1: view.limit, ...named, line: { color: RED, width: 1, dash: "dot" } });
  }
  return figure(data, printing ? 215 : 280, { ...timeAxis(view, clock, width), shapes, hovermode: "x", yaxis: { title: { text: unit, standoff: 6 } } });
}

// No level in dBFS is above 0.
const hasLimit = ({ unit, limit }) => unit === "dB SPL" || limit < 0;

function heatMap(x, names, z, spans, layout, zmax) {
  const trace = {
    type: "heatmap", x, y: names.map(plain), z, zmin: 0, zmax, ygap: 2, hoverongaps: false, colorscale: PRESENCE, showscale: false,
    text: names.map(() => spans), hovertemplate: "<b>%{text}</b><br>%{y}: %{z}% of the time<extra></extra>",
  };
  return figure([trace], 52 + Math.max(names.length, 2) * 18, { ...layout, xaxis: { ...layout.xaxis, showgrid: false }, yaxis: NAMED_ROWS });
}

function tagsFigure(view, clock, width) {
  const { start, end, classes } = view.timeline.heard ?? view.timeline;
  const edges = [], columns = [];
  start.forEach((time, at) => {
    if (at && !touches(end[at - 1], time)) { edges.push(end[at - 1]); columns.push(null); }
    edges.push(time);
    columns.push(at);
  });
  const z = classes.map((row) => columns.map((at) => (at === null ? null : row[at])));
  const spans = columns.map((at) => (at === null ? "" : clock.span(start[at], end[at])));
  return heatMap([...edges, end.at(-1)], view.classes.map(({ label }) => label), z, spans, timeAxis(view, clock, width), 100);
}

const hourAxis = (width) => ({ range: [0, 24], dtick: isNarrow(width) ? 6 : 3, ticksuffix: ":00", tickangle: 0 });
const HOUR_SPANS = HOURS.map((hour) => `${hour}:00 to ${hour + 1}:00`);

function hoursFigure({ hours }, width) {
  const layout = { xaxis: hourAxis(width), margin: { r: 20 } };
  const drawn = heatMap([...HOURS, 24], hours.labels, hours.classes, HOUR_SPANS, layout, Math.max(1, ...hours.classes.flat()));
  drawn.data[0].xgap = 2;
  return drawn;
}

const partOf = (hour, [day, evening, night]) => (hour < day || hour >= night ? 2 : Number(hour >= evening));

function profileFigure({ hours, unit, periods }, width) {
  const floor = Math.min(...hours.LAeq.filter((level) => level !== null)) - 6;
  const data = Object.entries({ Day: "#5fb0ba", Evening: "#eba47f", Night: NAVY }).map(([name, color], part) => {
    const shown = HOURS.filter((hour) => partOf(hour, periods ?? [0, 24, 24]) === part && hours.LAeq[hour] !== null);
    return {
      type: "bar", name, marker: { color }, x: shown, offset: 0.08, width: 0.84, base: floor, y: shown.map((hour) => hours.LAeq[hour] - floor),
      hoverinfo: "text", hovertext: shown.map((hour) => `<b>${HOUR_SPANS[hour]}</b><br>${hours.LAeq[hour]} ${unit}`),
    };
  });
  const yaxis = { title: { text: `LAeq, ${unit}`, standoff: 6 } };
  return figure(data, 270, { barmode: "overlay", showlegend: Boolean(periods), xaxis: hourAxis(width), yaxis, margin: { r: 20 } });
}

function dailyFigure({ daily, unit }) {
  const data = [], shapes = [], apart = (a, b) => (Date.parse(b.date) - Date.parse(a.date)) / 1000 / DAY;
  for (const [name, color] of [["Lden", TEAL], ["Lnight", NAVY]]) {
    const points = daily.flatMap((day, at) => (at && apart(daily[at - 1], day) > 1 ? [{}, day] : [day]));
    data.push({ name, x: points.map(({ date }) => date), y: points.map((day) => day[name]), mode: "lines+markers", line: { color, width: 1.8 } });
    if (unit !== "dB SPL") continue;
    const level = REPORTED_FROM[name], label = { text: `${name} ${level} dB`, textposition: "end", font: { size: 10, color } };
    shapes.push({ type: "line", xref: "paper", x0: 0, x1: 1, y0: level, y1: level, label, line: { color, width: 1, dash: "dot" } });
  }
  const xaxis = { type: "date", tickformat: "%-d %b", hoverformat: "%a %-d %b %Y", dtick: apart(daily[0], daily.at(-1)) < 7 ? 1000 * DAY : undefined };
  return figure(data, 270, { shapes, xaxis, hovermode: "x unified", yaxis: { title: { text: unit, standoff: 6 } } });
}

// Each series is a name, a colour and a share for each label.
function barsFigure(labels, series) {
  const data = series.map(([name, color, x]) => ({
    type: "bar", orientation: "h", name, marker: { color }, y: labels.map(plain), x, hovertemplate: "%{y}: %{x}%<extra></extra>",
    texttemplate: "%{x:.0f}%", textposition: "outside", cliponaxis: false, constraintext: "none", textfont: { size: 10 },
  }));
  return figure(data, 70 + 30 * Math.max(2, labels.length), { xaxis: { ticksuffix: "%" }, yaxis: NAMED_ROWS, margin: { r: 35 }, bargap: 0.22 });
}

const byEnergy = (classes) => [...classes].sort((a, b) => b.energy_percent - a.energy_percent);

function energyFigure({ classes }) {
  const shown = byEnergy(classes).slice(0, 10), shares = (key) => shown.map((each) => each[key]);
  return barsFigure(shares("label"), [["Sound energy", ORANGE, shares("energy_percent")], ["Time", GREY, shares("percent")]]);
}

function loudFigure({ loud }) {
  return barsFigure(loud.labels.map((label) => label || "(nothing tagged)"), [["Loudest tenth", ORANGE, loud.loud], ["The rest", GREY, loud.rest]]);
}

function coverageFigure(view, clock, nameOf, width) {
  const rows = view.nodes ? [...view.nodes].sort((a, b) => a.coverage - b.coverage).slice(0, MAX_ROWS) : [{ node: view.node, ...view.figures }];
  const nodes = rows.map(({ node }) => node);
  const bars = (spans, color, hover) => ({
    type: "bar", orientation: "h", y: spans.map(({ node }) => nodes.indexOf(node)), base: spans.map(({ start }) => start),
    x: spans.map(({ start, end }) => end - start), marker: { color, line: { color, width: 1 } }, width: 0.7,
    hoverinfo: hover ? "text" : "skip", hovertext: hover && spans.map(hover),
  });
  const data = [
    bars(rows.map(({ node, joined }) => ({ node, start: Math.min(Math.max(view.first, joined ?? 0), view.last), end: view.last })), "#a9d3cd"),
    bars(view.outages.filter(({ node }) => nodes.includes(node)), "#d9695c", ({ start, end, cause }) => `<b>${clock.span(start, end)}</b><br>${cause}`),
  ];
  const yaxis = { range: [nodes.length - 0.5, -0.5], showgrid: false, tickvals: [...nodes.keys()], ticktext: nodes.map((node) => plain(nameOf(node))), ticklabelstandoff: 4 };
  return figure(data, 56 + 20 * nodes.length, { ...timeAxis(view, clock, width), yaxis, barmode: "overlay", showlegend: false });
}

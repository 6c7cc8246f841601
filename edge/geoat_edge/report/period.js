"use strict";
// The sections for one view of a node or a fleet over a period.
// `page` has a clock, names, a backdrop, warnings and notes; link(changes) gives an address, and go(changes) opens it.

const UNCALIBRATED = "Not calibrated: levels are in dBFS, relative to each microphone's full scale. They cannot be compared with limits, or between microphones.";

function figureTiles(view, { clock }) {
  const { figures, unit, periods, nodes } = view;
  const level = (name, value, detail) => [name, decimal(value), value != null && unit, detail];
  const indicator = (name, detail) => {
    if (!periods || !clock.dated) return level(name, null, clock.dated ? "needs --timezone" : "needs times");
    const sites = view.sites.filter((site) => site[name] != null);
    if (figures[name] == null) return level(name, null, nodes?.every(({ moving }) => moving) ? "no fixed node" : "too few hours measured");
    if (!nodes) return level(name, figures[name], figures.moving ? "along the route" : view.sites.length > 1 ? `over ${view.sites.length} sites` : detail);
    const over = sites.filter((site) => site[name] >= REPORTED_FROM[name]).length;
    const reach = unit === "dB SPL" ? `${over} of ${sites.length} reach ${REPORTED_FROM[name]} dB` : `of ${counted(sites.length, "site")}`;
    return level(`${name}, median site`, figures[name], reach);
  };
  const above = figures.seconds ? `${decimal((100 * figures.above_s) / figures.seconds)}` : "–", [top] = view.classes;
  const [loudest] = view.loudest;
  return tiles([
    level("Mean, LAeq", figures.LAeq, nodes ? "all nodes together" : "of the time measured"),
    level("Highest, LAFmax", figures.LAFmax, loudest?.LAFmax === figures.LAFmax ? loudest.tags.join(", ") || "nothing tagged" : ""),
    hasLimit(view)
      ? [`Above ${view.limit} dB`, above, "%", nodes ? "of the time measured" : `${duration(figures.above_s)} in all`]
      : ["Most heard", top?.label ?? "–", null, top ? `${decimal(top.percent)}% of the time` : "nothing tagged"],
    indicator("Lden", "day, evening and night"),
    indicator("Lnight", `${periods?.[2]}:00 to ${periods?.[0]}:00`),
    clock.dated
      ? ["Coverage", decimal(figures.coverage), "%", view.outages.length ? counted(outageCount(view), "outage") : "no outage", figures.coverage < 90 ? "warn" : ""]
      : ["Sound", duration(figures.seconds), null, "laid end to end"],
  ]);
}

const outageCount = ({ outages }) => [...new Map(outages.map(({ node, of }) => [node, of])).values()].reduce((a, b) => a + b, 0);
const nodeColumn = ({ nameOf, link }) => ["Node", ({ node }) => nameOf(node), (name, { node }) => element("a", { href: link({ node }) }, name)];
const placeOf = ({ lat, lon }) => (lat == null ? null : `${lat.toFixed(4)}, ${lon.toFixed(4)}`);

function nodesTable(view, page) {
  const indicator = (name) => [name, (row) => row[name], numeric((level, row) => (
    element("span", { className: view.unit === "dB SPL" && !row.moving && level >= REPORTED_FROM[name] ? "over" : "" }, decimal(level))))];
  const site = ({ node, moving, seconds }) => {
    const own = view.sites.filter((each) => each.node === node && each.lat !== null);
    return !seconds ? "no sound" : moving ? "moving" : own.length > 1 ? `${own.length} sites` : own.length ? "fixed" : "unknown";
  };
  return table([
    nodeColumn(page),
    ["Site", site],
    ...(view.periods ? ["Lden", "Lnight", "Lday", "Levening"].map(indicator) : []),
    ["LAeq", (row) => row.LAeq, numeric(decimal)],
    ["LAFmax", (row) => row.LAFmax, numeric(decimal)],
    ["Coverage, %", (row) => row.coverage, numeric(decimal)],
    ["Most heard", (row) => row.heard.join(", ")],
  ], view.nodes, 0);
}

function loudestTable(view, page) {
  const around = ({ node, time }) => page.link({ node, first: Math.floor(time) - 60, last: Math.floor(time) + 70 });
  const when = (time, row) => [
    time === null ? "unknown" : element("a", { href: around(row) }, page.clock.moment(time)),
    element("span", { className: "quiet" }, [view.nodes && page.nameOf(row.node), placeOf(row)].filter(Boolean).join(" · ")),
  ];
  return table([
    ["Time and place", (row) => row.time, when],
    ["LAFmax", (row) => row.LAFmax, numeric((level, row) => (row.clipped ? "≥ " : "") + decimal(level))],
    ["Heard", (row) => row.tags.join(", ") || "–"],
  ], view.loudest, 1, true);
}

function outagesTable(view, page) {
  const longest = [...view.outages].sort((a, b) => b.end - b.start - (a.end - a.start)).slice(0, 100), moment = (time) => page.clock.moment(time);
  return table([
    ["Start", (row) => row.start, moment], ["End", (row) => row.end, moment], ["Length", (row) => row.end - row.start, numeric(duration)],
    ...(view.nodes ? [nodeColumn(page)] : []), ["Cause", (row) => row.cause],
  ], longest, 2, true);
}

function calibrationLines({ calibrations = [], unit }, { clock }) {
  const lines = calibrations.map(({ from, to, calibration }) => {
    const when = calibrations.length > 1 ? `${clock.span(from, to)}: ` : "";
    if (!calibration) return `${when}${unit === "dBFS" || when ? "No calibration was reported" : "The node did not report how it was calibrated"}.`;
    const date = calibration.time ? ` on ${clock.day(Date.parse(calibration.time) / 1000, true)}` : "";
    const how = calibration.origin === "calibrator" ? "Calibrated with a sound calibrator" : "The calibration was typed in, not measured with a calibrator,";
    return `${when}${how}${date} (offset ${decimal(calibration.offset_db)} dB).`.replace(", (", " (");
  });
  return lines.length ? lines : [unit === "dBFS" ? "The microphone was not calibrated." : "The levels are calibrated, but these records do not say how or when."];
}

function joinedLines(view, { clock, nameOf }) {
  const late = (view.nodes ?? [{ node: view.node, ...view.figures }]).filter(({ joined }) => joined > view.first + 60);
  const which = late.length === 1 ? `${nameOf(late[0].node)} was first heard on ${clock.moment(late[0].joined)}` : `${late.length} nodes were first heard during this period`;
  return late.length ? [`${which}. Coverage and outages count from then.`] : [];
}

function aboutLines(view, page) {
  const { dead, clipped, unsynced, models } = view.figures;
  const counts = { "from a dead or stuck microphone, left out": dead, "that clipped, whose levels read too low": clipped, "with an unsynchronised clock, left out": unsynced };
  return [
    ...(view.nodes ? [] : calibrationLines(view, page)),
    ...page.notes,
    ...joinedLines(view, page),
    ...Object.entries(counts).filter(([, count]) => count).map(([what, count]) => `Windows ${what}: ${count.toLocaleString("en")}.`),
    "Sound is measured in windows of 10 s. LAeq is the mean of its energy, LAFmax its highest level, and LA90 the background. "
      + "Lden adds 5 dB to the evening and 10 dB to the night, and each needs half of its clock hours.",
    `Classes are tagged by a model${models.length ? ` (${models.join(", ")})` : ""}, which makes mistakes. A class in a loud window did not necessarily make it loud.`,
    "The official Lden and Lnight cover a whole year, and need an approved meter. These cover the period above.",
  ];
}

function mapContent(view, page) {
  const sites = view.sites.filter(({ lat }) => lat !== null).map((site) => ({
    ...site, name: page.nameOf(site.node),
    lines: [...["LAeq", "Lden", "Lnight"].filter((key) => site[key] != null).map((key) => `${key} ${decimal(site[key])} ${view.unit}`),
      ...(site.since ? [`Here since ${page.clock.moment(site.since)}`] : [])],
  }));
  return { sites, spots: view.route?.spots ?? [], unit: view.unit, backdrop: page.backdrop };
}

function periodCards(view, page, subject) {
  const { clock } = page, { timeline, hours, nodes } = view, map = mapContent(view, page), cards = [];
  const add = (id, look, heading, caption, ...content) => {
    cards.push(Object.assign(card(id, heading, caption, ...content), { className: `card ${look}` }));
    return cards.at(-1);
  };
  const zooming = { plotly_relayout: ({ "xaxis.range[0]": first, "xaxis.range[1]": last }) => first === undefined || page.go({ first, last }) };
  const steps = ({ step_s }) => (step_s ? `Steps of ${duration(step_s)}` : "Each window of 10 s");
  const whole = view.narrowed ? " This covers the report's whole period." : "";
  if (timeline.start.length) {
    const caption = `${steps(timeline)}${nodes ? ", all nodes together" : ""}.${!nodes && view.outages.length ? " Shaded time was not measured." : ""}`;
    const hint = element("span", { className: "screen-only" }, TOUCH ? "" : " Drag to zoom.");
    chart(add("levels", "wide", "Sound level", [caption, hint]), (width) => levelsFigure(view, clock, width), subject, zooming);
  }
  if (view.classes.length && (timeline.heard ?? timeline).start.length) {
    const caption = `${steps(timeline.heard ?? timeline)}. Darker is more of the time; white is time without data.`;
    chart(add("tags", "wide extra", "What was heard", caption), (width) => tagsFigure(view, clock, width), subject, zooming);
  }
  if (view.loudest.length) add("loudest", "", "Loudest moments", `The start of each window, and its highest level in ${view.unit}.`, loudestTable(view, page));
  if (view.classes.length) {
    const inWords = byEnergy(view.classes).slice(0, 6).map((each) => `${each.label} ${Math.round(each.energy_percent)}% (${Math.round(each.percent)}% of the time)`);
    const caption = "The share of the sound energy in the windows with each class. A window can have several.";
    chart(add("energy", "", "Where the sound energy was", caption, element("p", { className: "sheet-only" }, inWords.join("\n"))), () => energyFigure(view), subject)
      .classList.add("extra");
  }
  if (map.sites.length + map.spots.length) {
    const caption = (map.spots.length ? `Routes in cells of ${view.route.cell_m} m.${whole.replace("This covers", "They cover")} ` : "") + (nodes ? "Choose a node to open it." : "");
    mapChart(add("map", "extra", "Map", caption), () => map, subject, (node) => page.go({ node }));
  }
  if (view.loud) {
    const caption = `The share of windows with each class. Loud means ${nodes ? "loud for that node" : `LAeq from ${decimal(view.loud.from)} ${view.unit} up`}.`;
    chart(add("sources", "extra", "What is heard when it is loud", caption), () => loudFigure(view), subject);
  }
  if (clock.dated && hours && hours.LAeq.filter((level) => level !== null).length > 2) {
    const named = { hours: { labels: view.classes.map(({ label }) => label), ...hours } }, caption = `Hours in ${clock.zone}.${whole}`;
    const of = view.narrowed ? () => subject(view.narrowed) : subject;
    chart(add("profile", "extra", "Level by hour of day", caption), (width) => profileFigure(view, width), of);
    if (hours.classes.length) chart(add("hours", "extra", "What was heard, by hour of day", caption), (width) => hoursFigure(named, width), of);
  }
  if (view.daily.length > 1) {
    const limits = view.unit === "dB SPL" ? " Dotted lines mark where EU noise maps begin to report exposure." : "";
    const caption = `${nodes ? "The median of the fixed nodes. " : ""}A night counts with the day before it.${limits}`;
    chart(add("daily", "extra", "Lden and Lnight, day by day", caption), () => dailyFigure(view), subject);
  }
  if (!nodes && view.sites.length > 1) {
    const columns = [["Since", (site) => site.since ?? view.first, (time) => clock.moment(time)], ["Place", placeOf],
      ...["LAeq", "Lden", "Lnight"].map((name) => [name, (site) => site[name], numeric(decimal)])];
    add("sites", "", "Sites", `The node was moved.${whole}`, table(columns, view.sites));
  }
  if (nodes) {
    const red = view.unit === "dB SPL" && view.periods ? " Red marks a site with Lden from 55 dB or Lnight from 50 dB." : "";
    add("nodes", "wide", "Nodes", `Levels in ${view.unit}.${red}`, scrolling(nodesTable(view, page)));
  }
  if (clock.dated && view.outages.length) {
    const most = nodes?.length > MAX_ROWS ? ` These ${MAX_ROWS} nodes miss the most.` : "", count = outageCount(view);
    const section = add("coverage", "wide", "Outages", `${counted(count, "break")} of a minute or more, the longest first.${most}`);
    chart(section, (width) => coverageFigure(view, clock, page.nameOf, width), subject, zooming).classList.add("extra");
    section.append(scrolling(outagesTable(view, page)));
  }
  add("about", "wide", "About these figures", "", element("ul", {}, aboutLines(view, page).map((line) => element("li", {}, line))));
  return cards;
}

// A half-width card that has no neighbour takes the whole row.
function closeGaps(cards) {
  let alone = null;
  for (const section of cards) {
    const wide = section.classList.contains("wide");
    if (wide) alone?.classList.add("wide");
    alone = wide || alone ? null : section;
  }
}

async function showPeriod(holder, view, page, controls) {
  const { clock, nameOf } = page, name = view.nodes ? `All ${view.nodes.length} nodes` : nameOf(view.node);
  const when = ({ first, last }) => (clock.dated ? `${clock.span(first, last, true)} · ${clock.zone}` : "Recordings without a time, laid end to end");
  const subject = (period = view) => `${name} · ${when(period)}`;
  const silent = (view.nodes ?? []).filter(({ seconds, joined }) => !seconds && !(joined >= view.last)).map(({ node }) => nameOf(node));
  const warnings = [
    ...page.warnings,
    ...(view.figures.seconds ? [] : [`Nothing was measured in this period${view.units.some((unit) => unit !== view.unit) ? ` in ${view.unit}` : ""}.`]),
    ...(view.figures.seconds && silent.length ? [`No sound in this period from ${silent.slice(0, 12).join(", ")}${silent.length > 12 ? ` and ${silent.length - 12} more` : ""}.`] : []),
    ...(view.unit === "dBFS" ? [UNCALIBRATED] : []),
    ...(view.units.length > 1 ? [`There are calibrated and uncalibrated records, which are never mixed. These figures are of those in ${view.unit}.`] : []),
  ];
  const [site] = view.sites, place = !view.nodes && view.sites.length === 1 && placeOf(site);
  const cards = periodCards(view, page, subject);
  closeGaps(cards);
  allCharts().forEach((each) => Plotly.purge(each));
  holder.className = `grid ${view.nodes ? "" : "sheet"}`;
  holder.replaceChildren(
    element("div", { className: "heading wide" },
      element("p", { className: "sheet-only" }, "Noise measurement"),
      element("h2", { id: "subject" }, name),
      element("p", { id: "when" }, when(view)),
      element("p", {}, [!view.nodes && name !== view.node && `Node ${view.node}`, place].filter(Boolean).join(" · "))),
    element("div", { className: "controls wide" }, controls),
    Object.assign(notes(warnings), { id: "warnings" }), figureTiles(view, page), ...cards);
  await drawCharts();
}

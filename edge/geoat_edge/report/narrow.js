"use strict";
// The offline page has no database, so it sums its steps to show a part of the period. Tests hold it to the SQL.

const STEPS = [60, 300, 900, 1800, HOUR, 3 * HOUR, 6 * HOUR, DAY], MAX_STEPS = 800;
const total = (items, value) => items.reduce((sum, item) => sum + value(item), 0);
const tenth = (value) => (Number.isFinite(value) ? Math.round(10 * value) / 10 : null);
const meanLevel = (steps) => 10 * Math.log10(total(steps, (step) => step.energy) / total(steps, (step) => step.seconds));

// Undoes the packing in summary.py.
function unpacked({ step_s, after_ms, length_ms, measured_ms, LAeq }, more) {
  let ms = 0;
  return after_ms.map((after, at) => {
    ms += after + (at ? 1000 * step_s : 0);
    const start = ms / 1000, seconds = measured_ms[at] / 1000;
    return { start, end: start + length_ms[at] / 1000, seconds, energy: seconds * 10 ** (LAeq[at] / 1000), ...more(at, start) };
  });
}

function stepsOf(view) {
  if (!view.detail) return { levels: [], coarse: [] };
  const { levels, coarse, moments, classes } = view.detail;
  view.steps ??= {
    levels: unpacked(levels, (at) => ({ above: levels.above_ms[at] / 1000, LAFmax: levels.LAFmax[at] / 10, LA90: levels.LA90[at] / 10 })),
    coarse: unpacked(coarse, (at, start) => ({
      heard: classes.filter(({ windows }) => windows[at]).map(({ label, windows, energy }) => [label, 10 * windows[at], energy[at] / 100]),
      moment: {
        node: view.node, time: start + moments.into_ms[at] / 1000, LAFmax: moments.LAFmax[at] / 10, lat: moments.lat[at], lon: moments.lon[at],
        tags: moments.tags[at] ? moments.tags[at].split("\n") : [], clipped: Boolean(moments.clipped[at]),
      },
    })),
  };
  return view.steps;
}

function merged(steps, size, clock) {
  const groups = new Map();
  for (const step of steps) {
    const into = !size ? 0 : (size > HOUR ? clock.local(step.start) : step.start + clock.offset(step.start) % size) % size;
    const key = !size ? step.start : size > HOUR ? Math.floor(clock.local(step.start) / size) : step.start - into;
    if (!groups.has(key)) groups.set(key, { start: step.start - into, steps: [] });
    Object.assign(groups.get(key), { end: size ? step.start - into + size : step.end }).steps.push(step);
  }
  const sorted = [...groups.values()].sort((a, b) => a.start - b.start);
  return { step_s: size, start: sorted.map(({ start }) => start), end: sorted.map(({ end }) => end), groups: sorted.map((group) => group.steps) };
}

function levelsOf(steps) {
  const seconds = total(steps, (step) => step.seconds);
  return {
    seconds, LAeq: tenth(meanLevel(steps)), LAFmax: tenth(steps.reduce((top, step) => Math.max(top, step.LAFmax), -Infinity)),
    LA90: tenth(total(steps, (step) => step.LA90 * step.seconds) / seconds), above_s: total(steps, (step) => step.above),
  };
}

function classesOf(steps) {
  const sums = new Map(), seconds = total(steps, (step) => step.seconds), energy = total(steps, (step) => step.energy);
  for (const step of steps) {
    for (const [label, time, share] of step.heard) {
      if (!sums.has(label)) sums.set(label, { label, percent: 0, energy_percent: 0 });
      sums.get(label).percent += (100 * Math.min(time, step.seconds)) / seconds;
      sums.get(label).energy_percent += (100 * share * step.energy) / energy;
    }
  }
  return [...sums.values()].sort((a, b) => b.percent - a.percent);
}

function denOf(steps, periods, clock) {
  if (!periods || steps.some(({ start, end }) => end - start > HOUR)) return {};
  const hourOf = ({ start }) => Math.floor(clock.local(start) / HOUR) % 24;
  const parts = [0, 1, 2].map((part) => {
    const own = steps.filter((step) => partOf(hourOf(step), periods) === part), hours = HOURS.filter((hour) => partOf(hour, periods) === part).length;
    return { hours, level: new Set(own.map(hourOf)).size >= hours / 2 ? meanLevel(own) : NaN, penalty: 5 * part };
  });
  const Lden = 10 * Math.log10(total(parts, ({ hours, level, penalty }) => hours * 10 ** ((level + penalty) / 10)) / 24);
  return { Lday: tenth(parts[0].level), Levening: tenth(parts[1].level), Lnight: tenth(parts[2].level), Lden: tenth(Lden), exact: { Lden, Lnight: parts[2].level } };
}

function median(values) {
  const known = values.filter(Number.isFinite).sort((a, b) => a - b);
  return tenth((known[(known.length - 1) >> 1] + known[known.length >> 1]) / 2);
}

function loudestOf(moments) {
  const chosen = [];
  for (const moment of moments.sort((a, b) => b.LAFmax - a.LAFmax)) {
    if (!chosen.some(({ node, time }) => node === moment.node && Math.abs(time - moment.time) < 120)) chosen.push(moment);
    if (chosen.length === 8) break;
  }
  return chosen;
}

// The view from `first` to `last`, which are widened to whole steps.
function narrowed(views, view, first, last, clock) {
  const members = view.nodes ? views.filter(({ node, unit }) => node !== null && unit === view.unit) : [view];
  const detail = members.find((member) => member.detail)?.detail, grain = detail?.levels.step_s;
  const snapped = (time, round) => (grain ? round(clock.local(time) / grain) * grain - clock.offset(time) : time);
  [first, last] = [Math.max(view.first, snapped(first, Math.floor)), Math.min(view.last, snapped(last, Math.ceil))];
  const within = (member, kind) => stepsOf(member)[kind].filter(({ start, end }) => end > first && start < last);
  const [levels, coarse] = ["levels", "coarse"].map((kind) => members.flatMap((member) => within(member, kind)));
  const figures = first > view.first || last < view.last ? narrowedFigures() : {};

  const wanted = (last - first) / MAX_STEPS, size = wanted <= 10 && !view.nodes ? 0 : STEPS.find((step) => step >= wanted) ?? Math.ceil(wanted / DAY) * DAY;
  const timeline = merged(levels, Math.max(size, grain ?? 0), clock), heard = merged(coarse, Math.max(size, detail?.coarse.step_s ?? 0), clock);
  const sums = timeline.groups.map(levelsOf), shares = heard.groups.map((steps) => new Map(classesOf(steps).map(({ label, percent }) => [label, percent])));
  for (const key of ["LAeq", "LAFmax", "LA90"]) timeline[key] = sums.map((each) => each[key]);
  heard.classes = (figures.classes ?? view.classes).map(({ label }) => shares.map((share) => Math.ceil((share.get(label) ?? 0) - 1e-6)));
  return { ...view, ...figures, timeline: { ...timeline, heard } };

  function narrowedFigures() {
    const nodes = members.map((member) => {
      const inAnyUnit = views.filter(({ node }) => node === member.node).flatMap((each) => within(each, "levels")), own = within(member, "levels");
      const { moving, joined } = member.figures, expected_s = Math.max(0, last - Math.max(first, joined ?? 0));
      return {
        node: member.node, moving, joined, expected_s, ...levelsOf(own), ...denOf(own, view.periods, clock),
        coverage: expected_s && Math.min(100, (100 * total(inAnyUnit, (step) => step.seconds)) / expected_s),
        heard: classesOf(within(member, "coarse")).slice(0, 3).map(({ label }) => label),
      };
    });
    const sites = view.sites.flatMap((site, at) => {
      const next = view.sites[at + 1], until = next?.node === site.node ? next.since : Infinity;
      const own = within(members.find(({ node }) => node === site.node), "levels").filter(({ start }) => start >= (site.since ?? -Infinity) && start < until);
      return own.length ? [{ ...site, Lden: null, Lnight: null, LAeq: tenth(meanLevel(own)), ...denOf(own, view.periods, clock) }] : [];
    });
    const medians = Object.fromEntries(["Lden", "Lnight"].map((name) => [name, median(sites.map((site) => site.exact?.[name]))]));
    const coverage = total(nodes, (node) => node.coverage * node.expected_s) / total(nodes, (node) => node.expected_s) || 0;
    const together = { ...levelsOf(levels), ...medians, coverage };
    const outages = view.outages.filter(({ start, end }) => end > first && start < last);
    const firstDay = clock.iso(first - (view.periods?.[0] ?? 0) * HOUR).slice(0, 10), lastDay = clock.iso(last - 1 - (view.periods?.[0] ?? 0) * HOUR).slice(0, 10);
    return {
      first, last, sites, narrowed: { first: view.first, last: view.last }, loud: null, nodes: view.nodes && nodes,
      figures: { models: view.figures.models, ...(view.nodes ? together : nodes[0]) },
      classes: classesOf(coarse).slice(0, MAX_ROWS).map(({ label, percent, energy_percent }) => ({ label, percent: tenth(percent), energy_percent: tenth(energy_percent) })),
      hours: view.hours && { ...view.hours, labels: view.classes.map(({ label }) => label) },
      daily: view.daily.filter(({ date }) => date >= firstDay && date <= lastDay),
      loudest: loudestOf(coarse.map(({ moment }) => moment).filter(({ time }) => time > first - (grain ? 0.001 : 10) && time < last)),
      outages: outages.map((outage) => (
        { ...outage, start: Math.max(outage.start, first), end: Math.min(outage.end, last), of: outages.filter(({ node }) => node === outage.node).length })),
    };
  }
}

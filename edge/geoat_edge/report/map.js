"use strict";
// The map: streets from the user's own extract, the cells of routes, and nodes.

const MAP_LINES = {
  water: { color: "#9cc9e6", width: 1.4 },
  street: { color: "#d5dce1", width: 1 },
  rail: { color: "#d3c9da", width: 0.7 },
  main: { color: "#b9c3ca", width: 1.6 },
};
const STREETS_CREDIT = "© OpenStreetMap contributors (ODbL)";

const classesAt = ({ labels, percents }) => labels.map((label, at) => `${label} ${Math.round(percents[at])}%`).join(", ");

// A site has lat, lon, node, name and lines of text; and LAeq in its unit, if it has a level. `troubled` rings it.
function mapFigure({ sites = [], spots = [], unit, backdrop, height = 430 }, dragmode) {
  const places = [...spots, ...sites], [origin] = places;
  // Longitudes stay on the first one's side of the antimeridian.
  const near = (lon) => (lon === null ? null : lon + 360 * Math.round((origin.lon - lon) / 360));
  const stretch = 1 / Math.max(0.02, Math.cos((origin.lat * Math.PI) / 180)), least = places.length > 1 ? 0.0005 : 0.003;
  const range = (values, atLeast) => {
    const low = Math.min(...values), high = Math.max(...values), pad = Math.max(0.12 * (high - low), atLeast);
    return [low - pad, high + pad];
  };
  const colour = (place) => (place.LAeq == null ? "#aab4bb" : BAND_COLOURS[bandOf(place.LAeq, place.unit ?? unit)]);
  const dots = (some, lines, marker) => ({
    mode: "markers", x: some.map(({ lon }) => near(lon)), y: some.map(({ lat }) => lat), hoverinfo: "text",
    hovertext: some.map((place) => lines(place).map((line, at) => (at ? plain(line) : `<b>${plain(line)}</b>`)).join("<br>")),
    marker: { color: some.map(colour), ...marker },
  });
  const spotLines = (spot) => [
    `${decimal(spot.LAeq)} ${unit} over ${duration(spot.seconds)}`,
    ...(spot.labels.length ? spot.labels.map((label, at) => `${label} ${Math.round(spot.percents[at])}%`) : ["Nothing tagged"]),
  ];
  // What is drawn last lies on top.
  const ordered = [...sites].sort((a, b) => Boolean(a.troubled) - Boolean(b.troubled) || a.LAeq - b.LAeq);
  const lowest = lowestBand(unit);
  const key = {
    color: [lowest], cmin: lowest, cmax: lowest + 50, colorscale: BAND_COLOURS.flatMap((each, at) => [[at / 10, each], [(at + 1) / 10, each]]),
    colorbar: {
      orientation: "h", y: 0, yanchor: "top", thickness: 9, outlinewidth: 0, ypad: 8, tickangle: 0, len: 0.9,
      tickvals: BAND_COLOURS.slice(1).map((_, at) => lowest + 5 * (at + 1)), title: { text: `LAeq, ${unit}`, side: "bottom" },
    },
  };
  const data = [
    ...Object.entries(MAP_LINES).filter(([name]) => backdrop?.[name]).map(([name, line]) => (
      { mode: "lines", x: backdrop[name].lon.map(near), y: backdrop[name].lat, line, hoverinfo: "skip" })),
    { mode: "markers", x: [null], y: [null], marker: key, hoverinfo: "skip" },
    { ...dots(spots, spotLines, { size: spots.length > 60 ? 8 : 13 }), name: "route" },
    {
      ...dots(ordered, ({ name, lines }) => [name, ...lines], {
        size: sites.length > 40 ? 12 : 18,
        line: { color: ordered.map(({ troubled }) => (troubled ? RED : "#fff")), width: ordered.map(({ troubled }) => (troubled ? 3 : 2)) },
      }),
      name: "sites", mode: sites.length > 25 ? "markers" : "markers+text", text: ordered.map(({ name }) => plain(name)), textposition: "top center",
      textfont: { color: "#17252f", shadow: "auto" }, customdata: ordered.map(({ node }) => node),
    },
  ];
  const axis = { ticksuffix: "°", nticks: 4, tickfont: { size: 10, color: "#8896a0" }, ticklabelposition: "inside", automargin: false, fixedrange: false };
  const grid = { ...axis, showgrid: !backdrop, showticklabels: !backdrop, gridcolor: "#e3e9ec" };
  const credit = { text: STREETS_CREDIT, xref: "paper", yref: "paper", x: 1, y: 0, showarrow: false, bgcolor: "#fff", font: { size: 10 } };
  return figure(data, height, {
    showlegend: false, plot_bgcolor: "#f5f7f8", dragmode, hovermode: "closest", margin: { l: 0, r: 0, t: 0, b: 56 },
    annotations: backdrop ? [credit] : [],
    xaxis: { ...grid, range: range(places.map(({ lon }) => near(lon)), least * stretch) },
    yaxis: { ...grid, range: range(places.map(({ lat }) => lat), least), scaleanchor: "x", scaleratio: stretch },
  });
}

// Adds a map to a card. `content` gives what `mapFigure` takes, and `open` takes a node that was clicked.
function mapChart(section, content, subject, open) {
  let dragmode = !TOUCH && "pan", zoomed = null;
  const make = () => {
    const made = mapFigure(content(), dragmode);
    if (zoomed) for (const axis of ["xaxis", "yaxis"]) made.layout[axis].range = [...zoomed[axis]];
    return made;
  };
  const ranges = (factor) => Object.fromEntries(["xaxis", "yaxis"].map((axis) => {
    const [low, high] = holder.layout[axis].range, margin = ((high - low) * (factor - 1)) / 2;
    return [axis, [low - margin, high + margin]];
  }));
  const zoom = (factor) => () => { zoomed = ranges(factor); holder.draw(); };
  const move = button("Move", () => { dragmode = !dragmode && "pan"; move.ariaPressed = Boolean(dragmode); holder.draw(); });
  section.querySelector(".tools").append(...(TOUCH ? [move] : []), button("+", zoom(0.5), { ariaLabel: "Closer" }), button("−", zoom(2), { ariaLabel: "Wider" }));
  const holder = chart(section, make, subject, {
    plotly_click: ({ points: [{ customdata }] }) => customdata === undefined || open?.(customdata),
    plotly_relayout: () => { zoomed = ranges(1); },
  });
  return holder;
}

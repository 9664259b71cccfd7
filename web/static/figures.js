// For each kind of figure: Plotly's traces and axes, and what a click on a point does.
//
// A series is its name, the class of its colour, and its values.

// Plotly reads tags in a text.
const asText = (name) => String(name).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

// Plotly knows no zones. One offset serves a whole axis, so that it stays true across a change of the clocks.
function local(seconds, { end }) {
  const offset_s = 60 * new Date(1000 * end).getTimezoneOffset();
  return new Date(1000 * (seconds - offset_s)).toISOString().slice(0, -1);
}

// Each value lasts from one edge to the next.
function steps(edges, { series, line }, colourOf) {
  const stepped = ([name, colour, values], style) => ({
    name: asText(name),
    x: edges,
    y: [...values, values.at(-1)],
    mode: "lines",
    line: { shape: "hv", color: colourOf(colour), ...style },
  });
  const area = (each) => ({ ...stepped(each, { width: 0 }), stackgroup: "all", fillcolor: colourOf(each[1], 0.85) });
  return [...series.map(area), ...(line ? [stepped(line, { width: 1.5, dash: "dot" })] : [])];
}

function bars(x, { series }, colourOf, style) {
  return series.map(([name, colour, y]) => ({ type: "bar", name: asText(name), x, y, marker: { color: colourOf(colour), line: { width: 0 } }, ...style }));
}

function peakOf({ series, line }) {
  const stacked = (series[0]?.[2] ?? []).map((_, step) => series.reduce((sum, [, , values]) => sum + values[step], 0));
  return Math.max(0, ...stacked, ...(line?.[2] ?? []));
}

function overTime(figure, colourOf) {
  const { kind, start, end, step_s } = figure;
  const begins = Array.from({ length: figure.steps }, (_, step) => local(start + step * step_s, figure));
  const peak = Math.max(1, peakOf(figure));
  return {
    traces: kind === "bar" ? bars(begins, figure, colourOf, { offset: 0, width: 850 * step_s }) : steps([...begins, local(end, figure)], figure, colourOf),
    x: { type: "date", range: [local(start, figure), local(end, figure)] },
    y: { range: [0, 1.06 * peak], dtick: peak <= 4 ? 1 : undefined },
    click: ({ pointIndex }, { rewindTo }) => rewindTo(new Date(1000 * Math.min(end, start + (pointIndex + 0.5) * step_s)).toISOString()),
  };
}

function elapsed(figure, colourOf) {
  const whole_s = figure.edges_s.at(-1);
  const [suffix, unit_s] = whole_s > 3 * 3600 ? [" h", 3600] : whole_s > 300 ? [" min", 60] : [" s", 1];
  return {
    traces: steps(figure.edges_s.map((seconds) => seconds / unit_s), figure, colourOf),
    x: { type: "linear", range: [0, whole_s / unit_s], ticksuffix: suffix, hoverformat: ".1~f" },
    y: { range: [0, 1.06 * (peakOf(figure) || 1)], ticksuffix: figure.unit && ` ${figure.unit}`, tickformat: ",~f" },
  };
}

function named(figure, colourOf) {
  return {
    traces: bars(figure.names.map(asText), figure, colourOf, { width: Math.min(0.8, figure.names.length / 10) }),
    x: { type: "category", nticks: 24, automargin: true, range: [-0.5, figure.names.length - 0.5] },
    y: { rangemode: "tozero", hoverformat: ",.3~f", tickformat: ",~f" },
  };
}

// Plotly's own ticks between the powers of ten run into each other. A sweep's few values are the best ones.
function logTicks(values) {
  const distinct = [...new Set(values)].sort((a, b) => a - b);
  const decades = Math.log10(distinct.at(-1) / distinct[0]);
  const areApart = distinct.slice(1).every((value, n) => Math.log10(value / distinct[n]) > decades / 14);
  if (areApart && distinct.every((value) => String(value).length < 8)) return { tickvals: distinct, ticktext: distinct.map(String) };
  return decades > 1.5 ? { dtick: Math.ceil(decades / 8) } : {};
}

function points({ x, y, scales, series }, colourOf) {
  const shown = (value) => (typeof value === "string" ? asText(value) : value);
  const axis = (name, scale, index) => ({
    type: scale ?? "linear",
    title: { text: asText(name), standoff: 8 },
    automargin: true,
    showgrid: true,
    nticks: scale === "category" ? 30 : 8,
    exponentformat: "power",
    ...(scale === "log" && logTicks(series.flatMap(([, , rows]) => rows.map((row) => row[index])))),
  });
  const trace = ([name, colour, rows]) => ({
    name: asText(name),
    mode: "markers",
    x: rows.map((row) => shown(row[0])),
    y: rows.map((row) => row[1]),
    customdata: rows.map((row) => row[2]),
    text: rows.map((row) => `<b>${row[2]}</b><br>${asText(x)} = ${asText(row[0])}<br>${asText(y)} = ${row[1]}`),
    hoverinfo: "text",
    marker: { color: colourOf(colour, 0.8), size: rows.length > 300 ? 5 : 9 },
  });
  return {
    traces: series.map(trace),
    x: axis(x, scales.x, 0),
    y: axis(y, scales.y, 1),
    hovermode: "closest",
    click: ({ customdata }, { open }) => open(`/jobs/${customdata}`),
  };
}

export const KINDS = { area: overTime, bar: overTime, elapsed, named, points };

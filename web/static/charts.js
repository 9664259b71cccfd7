// Draws each `.chart` with Plotly, which is large and so is loaded only when a page has one.

let loading;

function plotly() {
  return (loading ??= new Promise((resolve, reject) => {
    const script = Object.assign(document.createElement("script"), { src: "/static/plotly.js" });
    script.onload = () => resolve(window.Plotly);
    script.onerror = () => {
      loading = undefined;
      reject(new Error("Plotly could not be loaded"));
    };
    document.head.append(script);
  }));
}

const drawn = new Set();

export async function drawCharts(rewindTo) {
  if (!drawn.size && !document.querySelector(".chart")) return;
  const Plotly = await plotly();
  for (const chart of drawn) {
    if (!chart.isConnected) {
      Plotly.purge(chart);
      drawn.delete(chart);
    }
  }
  for (const chart of document.querySelectorAll(".chart")) {
    const isNew = !drawn.has(chart);
    drawn.add(chart);
    const figure = JSON.parse(chart.dataset.figure);
    await Plotly.react(chart, traces(chart, figure), layout(chart, figure), { displayModeBar: false, responsive: true });
    if (isNew) {
      chart.on("plotly_click", ({ points }) => {
        const { start, end, step_s } = JSON.parse(chart.dataset.figure);
        rewindTo(new Date(1000 * Math.min(end, start + (points[0].pointIndex + 0.5) * step_s)).toISOString());
      });
    }
  }
}

// Plotly knows no zones. One offset serves a whole axis, so that it stays true across a change of the clocks.
function local(seconds, { end }) {
  const offset_s = 60 * new Date(1000 * end).getTimezoneOffset();
  return new Date(1000 * (seconds - offset_s)).toISOString().slice(0, -1);
}

// Plotly reads tags in a name.
const asText = (name) => name.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

// The style sheet's colours may be mixtures, which Plotly cannot read until they have been painted.
const palette = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });

function colourOf(chart, name, alpha = 1) {
  palette.fillStyle = getComputedStyle(chart.parentNode.querySelector(`.legend .${name}`), "::before").backgroundColor;
  palette.fillRect(0, 0, 1, 1);
  return `rgba(${palette.getImageData(0, 0, 1, 1).data.slice(0, 3).join()},${alpha})`;
}

function traces(chart, figure) {
  const { kind, start, end, step_s, steps, series, line } = figure;
  const begins = Array.from({ length: steps }, (_, step) => local(start + step * step_s, figure));
  const stepped = ([name, colour, values], style) => ({
    name: asText(name),
    x: [...begins, local(end, figure)],
    y: [...values, values.at(-1)],
    mode: "lines",
    line: { shape: "hv", color: colourOf(chart, colour), ...style },
  });
  const area = (each) => ({ ...stepped(each, { width: 0 }), stackgroup: "all", fillcolor: colourOf(chart, each[1], 0.85) });
  const bars = ([name, colour, values]) => ({
    type: "bar",
    name: asText(name),
    x: begins,
    y: values,
    offset: 0,
    width: 850 * step_s,
    marker: { color: colourOf(chart, colour), line: { width: 0 } },
  });
  return [...series.map(kind === "bar" ? bars : area), ...(line ? [stepped(line, { width: 1.5, dash: "dot" })] : [])];
}

function layout(chart, figure) {
  const card = getComputedStyle(chart.parentNode);
  const dim = getComputedStyle(chart.parentNode.querySelector(".legend")).color;
  const stacked = (step) => figure.series.reduce((sum, [, , values]) => sum + values[step], 0);
  const peak = Math.max(1, ...Array.from({ length: figure.steps }, (_, step) => stacked(step)), ...(figure.line?.[2] ?? []));
  return {
    margin: { t: 6, r: 4, b: 38, l: 40 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { family: card.fontFamily, size: 11, color: dim },
    showlegend: false,
    barmode: "stack",
    hovermode: "x unified",
    hoverlabel: { namelength: -1, bgcolor: card.backgroundColor, bordercolor: card.borderColor, font: { color: card.color } },
    xaxis: {
      type: "date",
      range: [local(figure.start, figure), local(figure.end, figure)],
      fixedrange: true,
      showgrid: false,
      nticks: 7,
      ticklabelstandoff: 5,
      spikethickness: 1,
      spikecolor: dim,
    },
    yaxis: {
      range: [0, 1.06 * peak],
      fixedrange: true,
      nticks: 5,
      ticklabelstandoff: 4,
      automargin: true,
      dtick: peak <= 4 ? 1 : undefined,
      hoverformat: ",.2~f",
      gridcolor: card.borderColor,
      zerolinecolor: card.borderColor,
    },
  };
}

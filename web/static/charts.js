// Draws each `.chart` with Plotly, which is large and so is loaded only when a page has one.

import { KINDS } from "./figures.js";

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

export async function drawCharts(actions) {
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
    const drawing = drawingOf(chart);
    await Plotly.react(chart, drawing.traces, layout(chart, drawing), { displayModeBar: false, responsive: true });
    if (isNew) chart.on("plotly_click", ({ points }) => drawingOf(chart).click?.(points[0], actions));
  }
}

function drawingOf(chart) {
  const figure = JSON.parse(chart.dataset.figure);
  return KINDS[figure.kind](figure, (name, alpha) => colourOf(chart, name, alpha));
}

// The style sheet's colours may be mixtures, which Plotly cannot read until they have been painted.
const palette = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });

function colourOf(chart, name, alpha = 1) {
  palette.fillStyle = getComputedStyle(chart.parentNode.querySelector(`.legend .${name}`), "::before").backgroundColor;
  palette.fillRect(0, 0, 1, 1);
  return `rgba(${palette.getImageData(0, 0, 1, 1).data.slice(0, 3).join()},${alpha})`;
}

function layout(chart, { x, y, hovermode = "x unified" }) {
  const card = getComputedStyle(chart.parentNode);
  const dim = getComputedStyle(chart.parentNode.querySelector(".legend")).color;
  const axis = { fixedrange: true, gridcolor: card.borderColor, zerolinecolor: card.borderColor };
  return {
    margin: { t: 6, r: 4, b: 38, l: 40 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { family: card.fontFamily, size: 11, color: dim },
    showlegend: false,
    barmode: "stack",
    hovermode,
    hoverlabel: { namelength: -1, bgcolor: card.backgroundColor, bordercolor: card.borderColor, font: { color: card.color } },
    xaxis: { ...axis, showgrid: false, nticks: 7, ticklabelstandoff: 5, spikethickness: 1, spikecolor: dim, ...x },
    yaxis: { ...axis, nticks: 5, ticklabelstandoff: 4, automargin: true, hoverformat: ",.2~f", ...y },
  };
}

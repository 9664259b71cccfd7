// What the links, the forms, the slider and the keys do.

import { ask, complain, go, log, redraw, rewindTo, start } from "./pages.js";

const $ = (id) => document.getElementById(id);
const root = document.documentElement;
const prefersDark = matchMedia("(prefers-color-scheme: dark)");

function atThisMoment(path, fields = []) {
  const url = new URL(path, location);
  for (const [name, value] of fields) if (value.trim()) url.searchParams.set(name, value.replaceAll("\r\n", "\n"));
  if (log.at !== null) url.searchParams.set("at", log.at);
  return url;
}

function step(events) {
  const position = Math.max(0, (log.at ?? log.last) + events);
  rewindTo(position > log.last ? "" : position);
}

function switchTheme() {
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : prefersDark.matches;
  // The browser's own choice is not remembered, so that the page follows it again.
  root.dataset.theme = isDark !== prefersDark.matches ? "" : isDark ? "light" : "dark";
  localStorage.setItem("theme", root.dataset.theme);
  redraw();
}

async function share() {
  const url = new URL(location);
  url.searchParams.set("at", log.at ?? log.last);
  await navigator.clipboard.writeText(url.href);
  $("share").textContent = "Copied";
  setTimeout(() => ($("share").textContent = "Copy link"), 1500);
}

async function download(form, button) {
  const fields = [...new FormData(form)];
  button.textContent = "Downloading…";
  try {
    const response = await ask(atThisMoment("/sql.csv", fields));
    // The page says what is wrong with the query.
    if (!response.ok) return await go(atThisMoment("/sql", fields));
    const href = URL.createObjectURL(await response.blob());
    Object.assign(document.createElement("a"), { href, download: "roost.csv" }).click();
    URL.revokeObjectURL(href);
  } catch {
    complain("The download was cut short, and nothing was saved.");
  } finally {
    button.textContent = "Download CSV";
  }
}

const BUTTONS = { back: () => step(-1), forward: () => step(1), live: () => rewindTo(""), theme: switchTheme, share };
const KEYS = {
  "[": BUTTONS.back,
  "]": BUTTONS.forward,
  l: BUTTONS.live,
  t: switchTheme,
  r: () => $("slider").focus(),
  g: () => $("find").elements.job.focus(),
  "/": () => document.querySelector("main input, main textarea")?.focus(),
};

for (const [id, action] of Object.entries(BUTTONS)) $(id).addEventListener("click", action);
$("slider").addEventListener("input", ({ target }) => rewindTo(target.value === target.max ? "" : target.value));
$("position").addEventListener("focus", ({ target }) => target.select());
prefersDark.addEventListener("change", redraw);

document.addEventListener("click", (event) => {
  const href = event.target.closest("a")?.getAttribute("href");
  if (!href || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  href === "#main" ? $("main").focus() : go(new URL(href, location));
});

document.addEventListener("submit", (event) => {
  event.preventDefault();
  const form = event.target;
  if (form.id === "find") {
    go(atThisMoment(`/jobs/${encodeURIComponent(form.elements.job.value.trim())}`));
    form.reset();
  } else if (form.id === "goto") {
    const text = $("position").value.trim();
    // A time is in the browser's zone, which need not be the server's.
    const time = /^\d{4}-\d\d-\d\d[T ]\d/.test(text) && new Date(text.replace(" ", "T")).toJSON();
    $("slider").focus();
    rewindTo(time || text);
  } else if (event.submitter?.name === "csv") {
    download(form, event.submitter);
  } else {
    go(atThisMoment(form.action, new FormData(form)));
  }
});

document.addEventListener("keydown", (event) => {
  const field = event.target.closest("textarea, input:not([type=range])");
  if (field) {
    if (event.key === "Escape") $("main").focus({ preventScroll: true });
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) field.form.requestSubmit();
    return;
  }
  // AltGr, which makes brackets on many keyboards, may arrive as Ctrl and Alt together.
  if (event.metaKey || (/\w/.test(event.key) && (event.ctrlKey || event.altKey)) || (event.ctrlKey && !event.altKey)) return;
  const page = /^[1-9]$/.test(event.key) && $("nav").querySelectorAll("a")[event.key - 1];
  const action = page ? () => go(atThisMoment(page.pathname)) : KEYS[event.key];
  if (action) {
    event.preventDefault();
    action();
  }
});

root.dataset.theme = localStorage.getItem("theme") ?? "";
start();

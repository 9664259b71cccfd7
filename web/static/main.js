// What the links, the forms, the slider and the keys do.

import { ask, atThisMoment, go, log, redraw, rewindTo, start } from "./pages.js";

const $ = (id) => document.getElementById(id);
const root = document.documentElement;
const prefersDark = matchMedia("(prefers-color-scheme: dark)");

function step(events) {
  const position = Math.max(log.first, (log.at ?? log.last) + events);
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
  // The scheduler's reasons are not in the log, so the link takes them along.
  if (log.at === null && $("main").dataset.shared) url.searchParams.set("saw", $("main").dataset.shared);
  await navigator.clipboard.writeText(url.href);
  $("share").textContent = "Copied";
  setTimeout(() => ($("share").textContent = "Copy link"), 1500);
}

async function download(form, button) {
  const label = button.textContent;
  const fault = form.querySelector("[data-download-fault]");
  const say = (text) => Object.assign(fault, { textContent: text, hidden: !text });
  button.textContent = "Downloading…";
  say("");
  try {
    const response = await ask(atThisMoment(button.formAction, new FormData(form, button)));
    if (!response.ok) return say(`Nothing was saved: ${await response.text()}`);
    const href = URL.createObjectURL(await response.blob());
    Object.assign(document.createElement("a"), { href, download: "roost.csv" }).click();
    URL.revokeObjectURL(href);
  } catch {
    say("The download was cut short, and nothing was saved.");
  } finally {
    button.textContent = label;
  }
}

// A position or a time as the page prints them. A time is in the browser's zone, which need not be the server's.
function typedMoment(text) {
  if (/^\d[\d, ]*$/.test(text)) return text.replace(/\D/g, "");
  const [, year, day, clock, fraction] = /^(?:(?:(\d{4})-)?(\d\d-\d\d)[T ]+)?(\d\d?:\d\d(?::\d\d)?)(\.\d{1,3})?$/.exec(text) ?? [];
  if (!clock) return text.replace(/ UTC$/, "Z");
  // With no day, it is the one that the page shows.
  const shown = new Date(document.querySelector("#moment time")?.dateTime ?? Date.now());
  const shownDay = [shown.getMonth() + 1, shown.getDate()].map((n) => String(n).padStart(2, "0")).join("-");
  const date = `${year ?? (day ? new Date() : shown).getFullYear()}-${day ?? shownDay}`;
  const time = new Date(`${date}T${clock.replace(/^\d:/, "0$&")}`).toJSON();
  if (!time) return text;
  // A printed time is cut short, so the event that it is of lies anywhere in its last digit.
  return /:.*:/.test(clock) ? `${time.slice(0, 19)}${(fraction ?? ".").padEnd(7, "9")}Z` : time;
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
  if (href === "#main") return $("main").focus();
  const url = new URL(href, location);
  // A link was made for the moment that is shown, and the slider may have moved on.
  go((url.searchParams.get("at") ?? "") === $("main").dataset.at ? atThisMoment(url) : url);
});

document.addEventListener("change", ({ target }) => target.matches("main select") && target.form.requestSubmit());

document.addEventListener("submit", (event) => {
  event.preventDefault();
  const form = event.target;
  if (form.id === "find") {
    go(atThisMoment(`/jobs/${encodeURIComponent(form.elements.job.value.trim())}`));
    form.reset();
  } else if (form.id === "goto") {
    const moment = typedMoment($("position").value.trim());
    $("slider").focus();
    rewindTo(moment);
  } else if (event.submitter?.matches("[data-download]")) {
    download(form, event.submitter);
  } else {
    go(atThisMoment(form.action, new FormData(form)));
  }
});

document.addEventListener("keydown", (event) => {
  const field = event.target.closest("textarea, select, input:not([type=range])");
  if (field) {
    if (event.key === "Escape") $("main").focus({ preventScroll: true });
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) field.form.requestSubmit();
    return;
  }
  // AltGr, which makes brackets on many keyboards, may arrive as Ctrl and Alt together.
  if (event.metaKey || (/\w/.test(event.key) && (event.ctrlKey || event.altKey)) || (event.ctrlKey && !event.altKey)) return;
  const page = /^[0-9]$/.test(event.key) && [...$("nav").querySelectorAll("a")].at(event.key - 1);
  const action = page ? () => go(atThisMoment(page.pathname)) : KEYS[event.key];
  if (action) {
    event.preventDefault();
    action();
  }
});

root.dataset.theme = localStorage.getItem("theme") ?? "";
start();

// Fetches the page that the address names, shows it, and keeps it fresh.

import { drawCharts } from "./charts.js";
import { patch } from "./patch.js";

const REFRESH_MS = 2000;
// A page that is slow to answer is asked for less often, so that watching a pool never keeps it busy.
const REST_FACTOR = 4;

const $ = (id) => document.getElementById(id);
const mark = (name, isOn) => document.body.classList.toggle(name, isOn);

export const log = { first: 0, last: 0, at: null };
let request, timer, isRewinding, isShown, isMoving;
// The moment that the slider is at, while the page has yet to follow it. "" is the present.
let wanted = null;

export function start() {
  const url = new URL(location);
  if (url.searchParams.has("token")) localStorage.setItem("token", url.searchParams.get("token"));
  url.searchParams.delete("token");
  history.replaceState(null, "", url);
  addEventListener("popstate", () => load({ isNew: true }));
  document.addEventListener("visibilitychange", () => document.hidden || request || refresh());
  if ("shell" in $("main").dataset) return load();
  localize(document);
  complain($("banner").textContent);
  isShown = $("banner").hidden;
  settle();
  timer = setTimeout(refresh, REFRESH_MS);
}

export function ask(url, signal) {
  return fetch(url, { signal, headers: { Authorization: `Bearer ${localStorage.getItem("token")}` } });
}

// The moment that the page shows or, while it loads another, is about to show. "" is the present.
export function moment() {
  return wanted ?? (isMoving ? (new URL(location).searchParams.get("at") ?? "") : $("main").dataset.at);
}

export function atThisMoment(path, fields = []) {
  const url = new URL(path, location);
  for (const [name, value] of fields) if (value.trim()) url.searchParams.set(name, value.replaceAll("\r\n", "\n"));
  moment() ? url.searchParams.set("at", moment()) : url.searchParams.delete("at");
  return url;
}

export function go(url) {
  const isElsewhere = url.pathname !== location.pathname;
  if (url.href !== location.href) history.pushState(null, "", url);
  wanted = null;
  return load({ isNew: true, isElsewhere });
}

// Dragging asks for one moment at a time, and then for the latest, so that the page keeps up as best it can.
export async function rewindTo(moment) {
  wanted = String(moment);
  if (/^\d*$/.test(wanted)) showPosition(wanted === "" ? null : Number(wanted));
  if (isRewinding) return;
  isRewinding = true;
  while (wanted !== null) {
    const url = new URL(location);
    wanted === "" ? url.searchParams.delete("at") : url.searchParams.set("at", wanted);
    url.searchParams.delete("saw");
    history.replaceState(null, "", url);
    wanted = null;
    // Browsers refuse to change the address many times a second.
    await Promise.all([load(), new Promise((resolve) => setTimeout(resolve, 120))]);
  }
  isRewinding = false;
}

export const redraw = () => drawCharts({ rewindTo, open: (path) => go(atThisMoment(path)) });

function refresh() {
  if (document.hidden) return;
  // The past does not change, but the log grows and the pool may go away.
  const isStill = isShown && (log.at !== null || "still" in $("main").dataset);
  load({ isQuiet: true, isStill });
}

async function load({ isNew, isElsewhere, isQuiet, isStill } = {}) {
  request?.abort();
  clearTimeout(timer);
  const own = (request = new AbortController());
  const began = performance.now();
  isMoving = !isQuiet;
  mark("busy", isMoving);
  if (!isStill) isShown = false;
  let response, text;
  try {
    response = await ask(isStill ? "/position" : location.pathname + location.search, own.signal);
    text = await response.text();
  } catch {
    response = null;
  }
  if (own.signal.aborted) return;
  if (!response) {
    complain("The dashboard is unreachable: `roost web` has stopped.");
  } else if (response.status === 401) {
    complain("This page has no valid token. Open the address that `roost web` printed.");
  } else if (response.ok && isStill) {
    complain("");
    log.last = Number(text);
    if (wanted === null) showPosition(log.at);
  } else if (response.headers.get("Content-Type")?.startsWith("text/html")) {
    show(new DOMParser().parseFromString(text, "text/html"), isNew, isElsewhere);
  } else {
    complain(`${response.status === 503 ? "The pool is unreachable" : "The dashboard failed"}: ${text}`);
  }
  isMoving = false;
  mark("busy", false);
  request = null;
  timer = setTimeout(refresh, Math.max(REFRESH_MS, response?.ok ? REST_FACTOR * (performance.now() - began) : 0));
}

function show(page, isNew, isElsewhere) {
  const complaint = page.getElementById("banner").textContent;
  complain(complaint);
  // What was last seen stays, dimmed.
  if (complaint && !isNew) return;
  isShown = !complaint;
  localize(page);
  if (page.title !== document.title) $("main").replaceChildren();
  document.title = page.title;
  for (const id of ["nav", "moment", "main"]) patch($(id), page.getElementById(id));
  settle();
  if (!isNew) return;
  for (const form of $("main").querySelectorAll("form")) form.reset();
  for (const fault of $("main").querySelectorAll("[data-download-fault]")) fault.hidden = true;
  if (isElsewhere) scrollTo(0, 0);
  const target = $(location.hash.slice(1));
  if (target) target.focus();
  else if (isElsewhere || document.activeElement === document.body) $("main").focus({ preventScroll: true });
}

function settle() {
  const { at, first, last } = $("main").dataset;
  if (last) Object.assign(log, { first: Number(first), last: Number(last) });
  if (wanted === null) showPosition(at ? Number(at) : null);
  const url = new URL(location);
  if (at && url.searchParams.get("at") !== at) {
    url.searchParams.set("at", at);
    history.replaceState(null, "", url);
  }
  redraw();
}

function showPosition(at) {
  log.at = at;
  const position = at ?? log.last;
  Object.assign($("slider"), { min: log.first, max: log.last, value: position });
  $("slider").ariaValueText = at === null ? "The present" : `Event ${at} of ${log.last}`;
  if (document.activeElement !== $("position")) $("position").value = position;
  $("last").textContent = `of ${log.last.toLocaleString("en")}`;
  $("live").ariaPressed = at === null;
  mark("rewound", at !== null);
}

export function complain(text) {
  // A screen reader would say it again at each change.
  if ($("banner").textContent !== text) $("banner").textContent = text;
  $("banner").hidden = !text;
  mark("stale", Boolean(text));
}

function localize(page) {
  for (const time of page.querySelectorAll("time")) {
    const moment = new Date(time.dateTime);
    const text = new Date(moment - 60000 * moment.getTimezoneOffset()).toISOString().replace("T", " ");
    time.textContent = text.slice(moment.getFullYear() === new Date().getFullYear() ? 5 : 0, time.dataset.form === "exact" ? 23 : 19);
  }
}

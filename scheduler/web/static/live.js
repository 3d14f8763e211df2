// Keeps a page current, or says that it is not. A region with `data-source` is filled from that
// address, and one with only `data-every` from the page's own. The server writes, and escapes,
// all of the markup.

import { ask, here, parse, warn } from "./pages.js";

const FOCUSABLE = "a, button, input, [tabindex]";
const LOGIN_CHECK = "/parts/login";
const LOGIN_SECONDS = 2;
const REST_PER_COST = 5; // a slow search or a huge cluster is asked for less often

const fetched = new Map(); // by address: when its last answer came, and how long that took
const underWay = new Set();
const failing = new Set();
let isPausedByHand = false;

const regions = () => [...document.querySelectorAll("[data-every]")];
const ticked = () => document.querySelectorAll("[type=checkbox]:checked");
const addressOf = (region) => region.dataset.source ?? here();

function whyPaused() {
  if (isPausedByHand) return "Paused";
  if (ticked().length) return "Paused while jobs are ticked";
  const selection = getSelection();
  const isSelected = (region) => !selection.isCollapsed && selection.containsNode(region, true);
  return regions().some(isSelected) ? "Paused while text is selected" : "";
}

function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function showStatus() {
  const [button, note] = ["pause", "paused"].map((id) => document.getElementById(id));
  if (!button) return;
  const reason = whyPaused();
  const isFailing = regions().some((region) => failing.has(addressOf(region)));
  button.hidden = !regions().some((region) => region.dataset.every > 0);
  button.ariaPressed = Boolean(reason);
  button.classList.toggle("bad", isFailing);
  setText(button, reason ? "Paused" : isFailing ? "Out of date" : "Live");
  note.hidden = button.hidden || !reason;
  setText(note, reason);
}

// Replaces what the region holds, but keeps the reader's place in it.
function fill(region, fresh) {
  if (region.innerHTML === fresh.innerHTML) return;
  const focused = document.activeElement;
  const hadFocus = region.contains(focused);
  const old = region.querySelector("[data-scrolls]");
  const [left, top] = [old?.scrollLeft ?? 0, old?.scrollTop ?? 0];
  const wasAtEnd = !old || top + old.clientHeight >= old.scrollHeight - 4;
  region.replaceChildren(...fresh.childNodes);
  const scrolled = region.querySelector("[data-scrolls]");
  const follows = wasAtEnd && scrolled?.dataset.scrolls === "end";
  scrolled?.scrollTo(left, follows ? scrolled.scrollHeight : top);
  // The focus never passes to another control, which the next key would then press.
  const isSame = (control) => control.cloneNode().isEqualNode(focused.cloneNode());
  if (hadFocus) [...region.querySelectorAll(FOCUSABLE)].find(isSame)?.focus({ preventScroll: true });
}

function adopt(page) {
  for (const region of regions()) {
    const fresh = page.getElementById(region.id);
    if (!fresh) continue;
    region.dataset.every = fresh.dataset.every ?? "0";
    if (!region.dataset.source) {
      fill(region, fresh);
    } else if (region.dataset.source !== fresh.dataset.source) {
      region.dataset.source = fresh.dataset.source;
      fetched.delete(region.dataset.source);
    }
  }
}

function complain(address, region, text) {
  failing.add(address);
  if (!region.dataset.source) return warn(`This page is not up to date. ${text}`);
  const note = Object.assign(document.createElement("p"), { className: "muted pad" });
  note.textContent = text;
  region.replaceChildren(note);
}

// Gives whether the answer was used. One that comes during a pause or a click is not.
async function refresh(address, region) {
  try {
    const response = await ask(address);
    if (!response) return true;
    const page = await parse(response);
    if (!region.isConnected || address !== addressOf(region)) return false;
    if (fetched.has(address) && (whyPaused() || document.querySelector("main :active"))) return false;
    failing.delete(address);
    if (!response.ok) {
      complain(address, region, page.getElementById("problem")?.textContent ?? response.statusText);
    } else if (region.dataset.source) {
      fill(region, page.body);
    } else {
      warn("");
      adopt(page);
    }
  } catch {
    if (region.isConnected) complain(address, region, "The web server does not answer.");
  }
  return true;
}

async function repeat(address, seconds, work) {
  const began = performance.now();
  const last = fetched.get(address);
  const isEarly = last && began - last.at < Math.max(seconds * 1000, last.cost * REST_PER_COST);
  if (isEarly || underWay.has(address)) return;
  underWay.add(address);
  if (await work()) fetched.set(address, { at: performance.now(), cost: performance.now() - began });
  underWay.delete(address);
}

function tick() {
  showStatus();
  if (!document.getElementById("pause")) return;
  // Even a page that is paused or will never change must go when its login ends.
  repeat(LOGIN_CHECK, LOGIN_SECONDS, () => ask(LOGIN_CHECK).catch(() => true));
  const isResting = document.hidden || whyPaused();
  for (const region of regions()) {
    const address = addressOf(region);
    const seconds = (!isResting && Number(region.dataset.every)) || Infinity;
    repeat(address, failing.has(address) ? LOGIN_SECONDS : seconds, () => refresh(address, region));
  }
}

document.addEventListener("change", ({ target }) => {
  if (target.matches("[data-all]")) {
    for (const box of target.form.querySelectorAll("[name=job]")) box.checked = target.checked;
  }
  showStatus();
});

// A browser would press the form's first button, which holds the ticked jobs.
document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.target.matches("[type=checkbox]")) event.preventDefault();
});

document.addEventListener("click", ({ target }) => {
  if (!target.matches("#pause, #paused")) return;
  isPausedByHand = !whyPaused();
  for (const box of ticked()) box.checked = false;
  getSelection().removeAllRanges();
  tick();
});

addEventListener("shown", () => {
  fetched.clear();
  failing.clear();
  fetched.set(here(), { at: performance.now(), cost: 0 });
  tick();
});
setInterval(tick, 500);

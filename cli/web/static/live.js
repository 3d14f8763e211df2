// Keeps a page current. A region with `data-source` is filled from that address, and one with only
// `data-every` from the page's own. The server writes, and escapes, all of the markup.
"use strict";

const fetchedAt = new WeakMap();
const underWay = new Set();
const pause = document.getElementById("pause");
const stale = document.getElementById("stale");
const FOCUSABLE = "a, button, input, [tabindex]";

const addressOf = (region) => region.dataset.source ?? location.pathname + location.search;

function isDue(region, now) {
  if (!fetchedAt.has(region)) {
    if (region.dataset.source) return true;
    fetchedAt.set(region, now);
  }
  const seconds = Number(region.dataset.every);
  const isPaused = document.hidden || pause.ariaPressed === "true";
  return seconds > 0 && !isPaused && now - fetchedAt.get(region) >= seconds * 1000;
}

function isInUse(region) {
  const selection = getSelection();
  const hasSelection = !selection.isCollapsed && region.contains(selection.anchorNode);
  return hasSelection || region.querySelector(":checked, :active") !== null;
}

// Replaces what the region holds, but keeps the reader's place in it.
function fill(region, fresh) {
  if (isInUse(region) || region.innerHTML === fresh.innerHTML) return;
  const focused = document.activeElement;
  const place = [...region.querySelectorAll(FOCUSABLE)].indexOf(focused);
  const old = region.querySelector("[data-scrolls]");
  const [left, top] = [old?.scrollLeft ?? 0, old?.scrollTop ?? 0];
  const wasAtEnd = !old || top + old.clientHeight >= old.scrollHeight - 4;
  region.replaceChildren(...fresh.childNodes);
  const scrolled = region.querySelector("[data-scrolls]");
  const follows = wasAtEnd && scrolled?.dataset.scrolls === "end";
  scrolled?.scrollTo(left, follows ? scrolled.scrollHeight : top);
  if (place >= 0) {
    const controls = [...region.querySelectorAll(FOCUSABLE)];
    const same = controls.find((each) => each.isEqualNode(focused));
    (same ?? controls[place])?.focus({ preventScroll: true });
  }
}

function adopt(page) {
  for (const region of document.querySelectorAll("[data-every]")) {
    const fresh = page.getElementById(region.id);
    if (!fresh || isInUse(region)) continue;
    region.dataset.every = fresh.dataset.every ?? "0";
    if (!region.dataset.source) {
      fill(region, fresh);
    } else if (region.dataset.source !== fresh.dataset.source) {
      region.dataset.source = fresh.dataset.source;
      fetchedAt.delete(region);
    }
  }
}

function complain(region, text) {
  if (region.dataset.source) {
    const note = Object.assign(document.createElement("p"), { className: "muted pad" });
    note.textContent = text;
    region.replaceChildren(note);
  } else {
    stale.textContent = `This page is not up to date. ${text}`;
    stale.hidden = false;
  }
}

async function refresh(address, region) {
  try {
    const response = await fetch(address);
    if (response.status === 401) return location.reload();
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (address !== addressOf(region)) return;
    if (!response.ok) {
      complain(region, page.getElementById("problem")?.textContent ?? response.statusText);
    } else if (region.dataset.source) {
      fill(region, page.body);
    } else {
      stale.hidden = true;
      adopt(page);
    }
  } catch {
    complain(region, "The web server does not answer.");
  }
}

function tick() {
  for (const region of document.querySelectorAll("[data-every]")) {
    const address = addressOf(region);
    if (underWay.has(address) || !isDue(region, performance.now())) continue;
    underWay.add(address);
    refresh(address, region).finally(() => {
      underWay.delete(address);
      for (const each of document.querySelectorAll("[data-every]")) {
        if (addressOf(each) === address) fetchedAt.set(each, performance.now());
      }
    });
  }
}

document.addEventListener("change", ({ target }) => {
  if (!target.matches("[data-all]")) return;
  for (const box of target.form.querySelectorAll("[name=job]")) box.checked = target.checked;
});

// What an action came to is told once, and not again on a reload.
const here = new URL(location);
if (here.searchParams.has("acted")) {
  history.replaceState(null, "", location.href.replace(/[?&]acted=[^&#]*/, ""));
}

if (pause && document.querySelector("[data-every]")) {
  pause.hidden = false;
  pause.addEventListener("click", () => {
    const isPaused = pause.ariaPressed !== "true";
    pause.ariaPressed = isPaused;
    pause.textContent = isPaused ? "Paused" : "Live";
  });
  tick();
  setInterval(tick, 500);
}

// Fetches pages and sends forms with the login's key. The key is in local storage, which belongs
// to one scheme, host and port. A cookie would go to every server on the host.

const KEY = "kuntur-key";
let isSending = false;
let isAsking = false;

export const here = () => location.pathname + location.search;

export const parse = async (response) =>
  new DOMParser().parseFromString(await response.text(), "text/html");

export function warn(text) {
  const stale = document.getElementById("stale");
  stale.textContent = text;
  stale.hidden = !text;
}

// If the login has ended, this shows the login page and gives null.
export async function ask(address, options = {}) {
  const key = localStorage.getItem(KEY);
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  const response = await fetch(address, { ...options, headers });
  if (response.status !== 401) return response;
  if (localStorage.getItem(KEY) === key) localStorage.removeItem(KEY);
  show(await parse(response));
  document.querySelector("[name=back]").value = here();
  return null;
}

function show(page) {
  document.title = page.title;
  document.body.replaceWith(page.body);
  delete document.body.dataset.locked;
  document.querySelector("[autofocus]")?.focus();
  document.querySelectorAll("img[data-picture]").forEach(loadPicture);
  dispatchEvent(new Event("shown"));
}

async function loadPicture(image) {
  const response = await ask(image.dataset.picture);
  if (response?.ok) image.src = URL.createObjectURL(await response.blob());
}

// A form lets the browser stream the file to disk, and keeps the key out of its address.
function download(address) {
  const form = Object.assign(document.createElement("form"), { method: "post", action: address });
  const key = { type: "hidden", name: "key", value: localStorage.getItem(KEY) };
  form.append(Object.assign(document.createElement("input"), key));
  document.body.append(form);
  form.submit();
}

async function go(address, options = {}) {
  try {
    const response = await ask(address, options);
    if (!response) return;
    if (response.headers.has("Content-Disposition")) {
      response.body.cancel();
      document.title = "Download · Kuntur";
      document.querySelector("main form")?.replaceWith("The download has begun.");
      return download(address);
    }
    const page = await parse(response);
    // The answer to a form that leads nowhere is a question, from which Back returns.
    isAsking = Boolean(options.body) && !response.redirected;
    if (isAsking) history.pushState(null, "");
    // What an action came to is told once, and not again on a reload.
    if (response.redirected) history.replaceState(null, "", response.url.replace(/[?&]acted=.*/, ""));
    const top = options.body ? 0 : history.state?.top;
    show(page);
    if (top === undefined) document.getElementById(location.hash.slice(1))?.scrollIntoView();
    else scrollTo(0, top);
  } catch {
    warn("The web server does not answer.");
  }
}

document.addEventListener("submit", async (event) => {
  const { target: form, submitter } = event;
  const address = form.getAttribute("action");
  if (form.method !== "post" || address === "/login") return;
  event.preventDefault();
  if (isSending) return;
  isSending = true;
  await go(address, { method: "POST", body: new URLSearchParams(new FormData(form, submitter)) });
  isSending = false;
});

document.addEventListener("click", (event) => {
  // The second half of a double click may land on another page's button.
  if (event.detail > 1 && event.target.closest("button, a")) return event.preventDefault();
  const link = event.target.closest("a[data-download]");
  if (!link) return;
  event.preventDefault();
  download(link.href);
});

addEventListener("pagehide", () => history.replaceState({ top: scrollY }, ""));
addEventListener("popstate", () => isAsking && go(here()));
// Another tab has logged in or out.
addEventListener("storage", () => go(here()));

const { key, back, locked } = document.body.dataset;
if (key) {
  localStorage.setItem(KEY, key);
  location.replace(back);
} else if (locked !== undefined && localStorage.getItem(KEY)) {
  go(here());
} else {
  delete document.body.dataset.locked;
  document.querySelector("[autofocus]")?.focus();
}

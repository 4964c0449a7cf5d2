// Every page works without this. It keeps pages current, previews schedules, and asks before some changes.
"use strict";

const UPDATE_INTERVAL = 2000;
const byId = (id) => document.getElementById(id);

function replace(region, fresh) {
  if (!fresh || region.innerHTML === fresh.innerHTML) return;
  const selection = getSelection();
  if (!selection.isCollapsed && region.contains(selection.anchorNode)) return;
  const focused = region.contains(document.activeElement) && document.activeElement;
  const isSame = (other) => other.id === focused.id && other.href === focused.href;
  const alike = () => [...region.querySelectorAll(focused.tagName)].filter(isSame);
  const place = focused && alike().indexOf(focused);
  region.replaceChildren(...fresh.childNodes);
  if (focused) alike()[place]?.focus({ preventScroll: true });
}

// A row that moved under the pointer would turn a click on one button into a click on another.
const isAimedAt = (region) => region.querySelector("td:hover button, :is(a, button):active");

async function update() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(20000) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!response.ok) throw new Error(page.getElementById("problem")?.textContent ?? "Reload to sign in.");
  if (document.querySelector("[data-passing]")) location.reload();
  for (const region of document.querySelectorAll("[data-live]")) {
    if (!isAimedAt(region)) replace(region, page.getElementById(region.id));
  }
}

async function keepUpdating() {
  if (!document.hidden && byId("updating").checked) {
    try {
      await update();
      byId("stale").hidden = true;
    } catch (error) {
      const cause = error.name === "Error" ? error.message : "The dashboard does not answer.";
      byId("stale").textContent = `This page is out of date. ${cause}`;
      byId("stale").hidden = Boolean(byId("problem"));
    }
  }
  setTimeout(keepUpdating, UPDATE_INTERVAL);
}

if (document.querySelector("[data-live], [data-passing]")) setTimeout(keepUpdating, UPDATE_INTERVAL);

for (const preview of document.querySelectorAll("[data-preview]")) {
  const form = preview.closest("form");
  let latest = 0;
  form.addEventListener("input", async () => {
    const turn = ++latest;
    const query = new URLSearchParams(["kind", "when", "timezone"].map((name) => [name, form[name].value]));
    const response = await fetch(`${preview.dataset.preview}?${query}`);
    const html = await response.text();
    if (turn === latest) preview.innerHTML = response.ok ? html : "";
  });
}

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm ?? event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
  if (event.submitter?.dataset.reason) {
    const reason = prompt(event.submitter.dataset.reason);
    if (reason === null) event.preventDefault();
    else event.target.reason.value = reason;
  }
});

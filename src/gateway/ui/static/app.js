// What every page has: forms, the theme, dialogs, copying, and keeping up with work that is under way.

import { byId, element, on } from "./dom.js";
import { enhanceForms, refresh } from "./forms.js";

const POLL_MS = 1500;

/** @param {HTMLElement} button @param {string} text */
async function copy(button, text) {
  if (isSecureContext) {
    await navigator.clipboard.writeText(text);
  } else {
    // Over plain HTTP there is only the old way.
    const field = element("textarea", { className: "unseen", value: text });
    button.after(field);
    field.select();
    document.execCommand("copy");
    field.remove();
  }
  button.classList.add("copied");
  setTimeout(() => button.classList.remove("copied"), 1500);
}

async function keepUp() {
  const wanted = !document.hidden && document.querySelector("[data-live]");
  if (wanted && !document.querySelector("dialog[open], [data-sending]")) await refresh("main").catch(() => {});
  setTimeout(keepUp, POLL_MS);
}

on("click", "[data-copy]", (button) => copy(button, button.dataset.copy ?? ""));
on("click", ".copy-code", (button) => copy(button, button.closest(".code")?.querySelector("pre")?.textContent ?? ""));
on("click", "[data-opens]", (button) => byId(button.dataset.opens ?? "", HTMLDialogElement).showModal());
on("click", "[data-closes]", (button) => button.closest("dialog")?.close());
on("click", "#theme", () => {
  const root = document.documentElement.dataset;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const chosen = (root.theme || system) === "dark" ? "light" : "dark";
  // Back at the system's theme, it follows the system again.
  root.theme = chosen === system ? "" : chosen;
  localStorage.setItem("muaz-theme", root.theme);
});
enhanceForms();
setTimeout(keepUp, POLL_MS);

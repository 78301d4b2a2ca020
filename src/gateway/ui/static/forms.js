// Posts forms without leaving the page, so that a refusal keeps what was typed and stands beside its field.

import { confirmed, element, on, parse, showDialog, toast } from "./dom.js";
import { explain, fetchText, post, Refusal, ROOT } from "./server.js";

const NOTICE = "muaz-notice";
const INDEX = /\[\d+\]$/;

/** @typedef {HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement} Control */

/** @param {ParentNode} within @returns {Control[]} */
const controls = (within) => /** @type {Control[]} */ ([...within.querySelectorAll("input, select, textarea")]);

/** A switch that is off is sent too. @param {HTMLFormElement} form @returns {import("./server.js").Entries} */
export function entries(form) {
  return controls(form).flatMap((control) => {
    const checked = control instanceof HTMLInputElement && control.checked;
    if (!control.name || control.matches(":disabled, [hidden] *") || (control.type === "radio" && !checked)) return [];
    return [[control.name, control.type === "checkbox" ? String(checked) : control.value]];
  });
}

/** Whether it still says what the page gave it, less the line ends that its kind cannot hold. @param {Control} control */
function isUntouched(control) {
  if (control instanceof HTMLSelectElement) {
    return control.selectedIndex === Math.max([...control.options].findIndex((option) => option.defaultSelected), 0);
  }
  if (control instanceof HTMLTextAreaElement) return control.value === control.defaultValue.replace(/\r\n?/g, "\n");
  if (control.type === "radio") return control.checked && control.defaultChecked;
  if (control.type === "checkbox") return control.checked === control.defaultChecked;
  return control.value === control.defaultValue.replace(/[\r\n]/g, "");
}

/** @param {HTMLFormElement} form */
export function clearRefusal(form) {
  form.querySelector(".refusal")?.remove();
  for (const control of controls(form)) control.ariaInvalid = null;
}

/** @param {HTMLFormElement} form @param {unknown} problem */
export function showRefusal(form, problem) {
  const shown = element("p", { className: "refusal", role: "alert", id: "refusal" }, explain(problem));
  // A message names its setting in code, perhaps with a place in its list.
  const quoted = [...shown.querySelectorAll("code")].map((code) => code.textContent.replace(INDEX, ""));
  const visible = controls(form).filter((control) => control.type !== "hidden" && !control.closest("[hidden]"));
  const names = [...quoted, problem instanceof Refusal && problem.field];
  const control = names.map((name) => visible.find((own) => own.name === name)).find(Boolean);
  const place = control?.closest(".field") ?? form.querySelector(":scope > footer");
  if (!place && !form.querySelector(".field, textarea")) return toast(explain(problem), true);
  (place ?? form).append(shown);
  control?.closest("details")?.setAttribute("open", "");
  if (control) shown.scrollIntoView({ block: "center" });
  if (!control) return;
  const label = control.labels?.[0]?.textContent;
  for (const code of shown.querySelectorAll("code")) {
    if (label && code.textContent.replace(INDEX, "") === control.name) code.replaceWith(element("b", {}, label));
  }
  control.ariaInvalid = "true";
  control.setAttribute("aria-errormessage", shown.id);
  control.focus({ preventScroll: true });
}

/** Reads the page again, and replaces these parts of it. What is unfolded or in focus stays so. @param {string[]} ids */
export async function refresh(...ids) {
  const fresh = new DOMParser().parseFromString(await fetchText(location.href), "text/html");
  const label = document.activeElement?.ariaLabel;
  for (const id of ids) {
    const [old, part] = [document.getElementById(id), fresh.getElementById(id)];
    if (!old || !part) continue;
    for (const open of old.querySelectorAll("details[open][id]")) fresh.getElementById(open.id)?.setAttribute("open", "");
    for (const kept of old.querySelectorAll("[data-kept]")) fresh.getElementById(kept.id)?.replaceWith(kept);
    for (const field of part.querySelectorAll("[autofocus]")) field.removeAttribute("autofocus");
    old.replaceWith(part);
  }
  document.title = fresh.title;
  prepare();
  const same = label && document.querySelector(`[aria-label="${CSS.escape(label)}"]`);
  if (same instanceof HTMLElement) same.focus({ preventScroll: true });
}

/** Shows the fields that apply, times in the reader's own zone, and addresses as this browser reaches them. */
function prepare() {
  for (const field of document.querySelectorAll("[data-when]")) {
    const form = field.closest("form");
    field.toggleAttribute("hidden", !form || !entries(form).some((pair) => pair.join("=") === field.getAttribute("data-when")));
    for (const control of controls(field)) {
      if (control.required) control.dataset.required = "true";
      control.required = Boolean(control.dataset.required) && !field.hasAttribute("hidden");
    }
  }
  for (const box of document.querySelectorAll("[data-address]")) {
    const address = new URL(box.getAttribute("data-address") ?? "", ROOT).href;
    box.querySelector("code")?.replaceChildren(address);
    box.querySelector("button")?.setAttribute("data-copy", address);
  }
  const format = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
  for (const time of document.querySelectorAll("time")) time.textContent = format.format(new Date(time.dateTime));
}

/** @param {HTMLFormElement} form @param {import("./server.js").Done} done */
async function conclude(form, { to, notice, failed, dialog, output, choices }) {
  if (typeof to === "string") {
    const next = new URL(to, ROOT);
    if (notice) sessionStorage.setItem(NOTICE, notice);
    if (/^https?:$/.test(next.protocol)) location.assign(next);
    return;
  }
  if (choices) {
    form.querySelector("datalist")?.replaceChildren(...choices.map((value) => element("option", { value })));
    const field = controls(form).find((control) => control.hasAttribute("list"));
    if (field) field.value ||= choices[0] ?? "";
    field?.focus();
  } else if (output) {
    form.querySelector(".output")?.replaceChildren(parse(output));
    form.querySelector(".output")?.scrollIntoView({ block: "nearest" });
  } else {
    // It is done, whether or not the page can be read again.
    await refresh("main", "recent").catch(() => {});
  }
  if (notice) toast(parse(notice), failed);
  if (dialog) await showDialog([...parse(dialog).children]);
}

/** @param {HTMLFormElement} form @param {HTMLElement | null} button */
async function submit(form, button) {
  if (form.dataset.sending) return;
  const question = form.dataset.confirm;
  if (question && !(await confirmed(`${button?.ariaLabel}?`, question, button?.textContent ?? "Yes"))) return;
  const sent = entries(form);
  sent.push(["root", ROOT.pathname]);
  for (const control of controls(form).filter(isUntouched)) sent.push(["untouched", control.name]);
  if (button instanceof HTMLButtonElement && button.name) sent.push([button.name, button.value]);
  clearRefusal(form);
  form.dataset.sending = "true";
  button?.setAttribute("aria-busy", "true");
  try {
    await conclude(form, await post(form.action, sent));
  } catch (problem) {
    if ("instant" in form.dataset) form.reset();
    showRefusal(form, problem);
  } finally {
    delete form.dataset.sending;
    button?.removeAttribute("aria-busy");
  }
}

export function enhanceForms() {
  on("submit", "form[method=post]:not([data-native], [data-own])", (form, event) => {
    event.preventDefault();
    void submit(/** @type {HTMLFormElement} */ (form), /** @type {SubmitEvent} */ (event).submitter);
  });
  on("change", "form", (form) => ("instant" in form.dataset ? /** @type {HTMLFormElement} */ (form).requestSubmit() : prepare()));
  prepare();
  const notice = sessionStorage.getItem(NOTICE);
  sessionStorage.removeItem(NOTICE);
  if (notice) toast(parse(notice));
}

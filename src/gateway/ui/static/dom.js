// Making and finding elements. Text is always set as text: the only HTML used is the server's own.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {...(Node | string)} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/**
 * @template {HTMLElement} [Type=HTMLElement]
 * @param {string} id
 * @param {new () => Type} [type]
 * @returns {Type}
 */
export function byId(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof (type ?? HTMLElement))) throw new Error(`The page has no #${id}.`);
  return /** @type {Type} */ (found);
}

/** @param {string} html @returns {DocumentFragment} */
export function parse(html) {
  return element("template", { innerHTML: html }).content;
}

/**
 * Handles an event from any element that matches, now or later.
 * @param {string} type
 * @param {string} selector
 * @param {(target: HTMLElement, event: Event) => unknown} handle
 */
export function on(type, selector, handle) {
  document.addEventListener(type, (event) => {
    const target = event.target instanceof Element && event.target.closest(selector);
    if (target instanceof HTMLElement) handle(target, event);
  });
}

/** @param {Node | string} content @param {boolean} [failed] */
export function toast(content, failed = false) {
  const shown = element("p", { className: failed ? "bad" : "good", onclick: () => shown.remove() }, content);
  byId("toasts").replaceChildren(shown);
  setTimeout(() => shown.remove(), failed ? 12_000 : 4000);
}

/**
 * Shows a dialog until it is closed.
 * @param {Node[]} content begins with its heading
 * @param {string} [action] the label of a button that agrees, and cannot be undone
 * @returns {Promise<boolean>} whether that was pressed
 */
export function showDialog(content, action) {
  const buttons = [element("button", { className: "button", autofocus: true }, action ? "Cancel" : "Done")];
  if (action) buttons.push(element("button", { className: "button primary danger", value: "yes" }, action));
  const form = element("form", { method: "dialog" }, element("div", { className: "actions" }, ...buttons));
  const dialog = document.body.appendChild(element("dialog", {}, ...content, form));
  dialog.ariaLabel = dialog.firstElementChild?.textContent ?? "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}

/** @param {string} question @param {string} consequence @param {string} action @returns {Promise<boolean>} */
export function confirmed(question, consequence, action) {
  return showDialog([element("h2", {}, question), element("p", { className: "muted" }, consequence)], action);
}

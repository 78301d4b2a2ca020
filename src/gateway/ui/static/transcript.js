// Draws a session's events. Everything is set as text, except the HTML that the server has sanitized.

/** @typedef {{id: string, name: string, arguments: Record<string, unknown>, diff?: string}} Call */
/** @typedef {(approval: string, decision: string) => void} Decide */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {...(Node | string)} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/** @param {string} summary @param {string} body @returns {HTMLElement} */
function folded(summary, body) {
  return element("details", "", element("summary", "", summary), element("pre", "", body));
}

/** @param {Call} call @returns {HTMLElement} */
function preview(call) {
  const block = element("pre", "");
  const command = call.name === "shell" ? String(call.arguments.command) : JSON.stringify(call.arguments, null, 2);
  for (const line of (call.diff || command).split(/(?<=\n)/)) {
    block.append(element("span", (call.diff && { "+": "added", "-": "removed" }[line[0]]) || "", line));
  }
  return block;
}

export class Transcript {
  /** @type {Map<string, HTMLElement>} */
  #calls = new Map();
  /** @type {HTMLElement | undefined} */
  #draft;
  /** @type {HTMLElement | undefined} */
  #approval;
  #root;
  #decide;

  /** @param {HTMLElement} root @param {Decide} decide */
  constructor(root, decide) {
    root.replaceChildren();
    this.#root = root;
    this.#decide = decide;
  }

  /** Forgets the unstored text, which a stream that is picked up again sends from its start. */
  dropDraft() {
    this.#draft?.remove();
    this.#draft = undefined;
  }

  /** @param {string} event @param {any} data */
  add(event, data) {
    switch (event) {
      case "text_delta":
        this.#draft ??= this.#root.appendChild(element("div", "draft"));
        return this.#draft.append(data.text);
      case "message":
        return this.#message(data);
      case "tool_call": {
        const { command, pattern, path, url, query } = data.arguments;
        const subject = command ?? pattern ?? path ?? url ?? query ?? "";
        const call = folded(`${data.name} ${String(subject).slice(0, 200)}`, JSON.stringify(data.arguments, null, 2));
        return void this.#calls.set(data.id, this.#root.appendChild(call));
      }
      case "tool_result":
        this.#calls.get(data.id)?.classList.toggle("failed", data.is_error);
        return this.#calls.get(data.id)?.append(element("pre", "", data.output));
      case "approval_required":
        return this.#ask(data);
      case "approval_decided":
        return this.#approval?.remove();
      case "compacted":
        return this.#root.append(folded("Earlier messages were summarised for the model", data.summary));
      case "notice":
      case "error":
        return this.#root.append(element("p", event, data.message));
      case "done":
        if (data.status === "cancelled" || data.status === "interrupted") {
          this.#approval?.remove();
          this.#root.append(element("p", "notice", `The turn was ${data.status}. Send a message to go on.`));
        }
    }
  }

  /** @param {{role: string, text: string, html?: string, reasoning?: string}} data */
  #message({ role, text, html, reasoning }) {
    this.dropDraft();
    if (reasoning) this.#root.append(folded("Reasoning", reasoning));
    const message = this.#root.appendChild(element("div", role, text));
    if (html !== undefined) message.innerHTML = html;
  }

  /** @param {Call} call */
  #ask(call) {
    const choices = { allow: "Allow", allow_session: "Allow for this session", deny: "Deny" };
    const buttons = Object.entries(choices).map(([decision, label]) => {
      const button = element("button", decision === "allow" ? "primary" : "", label);
      button.onclick = () => this.#decide(call.id, decision);
      return button;
    });
    const title = element("strong", "", `Run ${call.name}?`);
    this.#approval = element("section", "approval", title, preview(call), element("div", "", ...buttons));
    this.#root.append(this.#approval);
  }
}

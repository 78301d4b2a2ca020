// The composer, for a new chat and for one under way.

import { Attachments } from "./attachments.js";
import { byId, on } from "./dom.js";
import { offerFiles } from "./files.js";
import { clearRefusal, entries, refresh, showRefusal } from "./forms.js";
import { post, Refusal, request, ROOT } from "./server.js";
import { Transcript } from "./transcript.js";

/** Someone else has taken a turn, which this page has yet to draw. */
const OVERTAKEN = ["TURN_RUNNING", "ALREADY_DECIDED"];

class Chat {
  #form = byId("composer", HTMLFormElement);
  #text = byId("text", HTMLTextAreaElement);
  #attachments = new Attachments();
  #transcript = document.getElementById("transcript") ? new Transcript() : undefined;
  #draftKey = `muaz-draft:${location.pathname}`;
  #busy = false;

  constructor() {
    this.#form.onsubmit = (event) => {
      event.preventDefault();
      if (this.#text.value.trim() || !this.#attachments.isEmpty) void this.#act(() => this.#send());
    };
    this.#text.onkeydown = (event) => {
      // A phone's keyboard has no other way to begin a line.
      if (event.key !== "Enter" || event.shiftKey || event.isComposing || matchMedia("(hover: none)").matches) return;
      event.preventDefault();
      this.#form.requestSubmit();
    };
    this.#text.oninput = () => this.#setText();
    this.#setText(this.#text.value || (sessionStorage.getItem(this.#draftKey) ?? ""));
    if (this.#transcript) this.#join(this.#transcript);
  }

  /** @param {Transcript} transcript */
  #join({ session, wasRunning }) {
    on("click", "[data-turn]", (button, event) => {
      // The next approval's button appears under the pointer, where a double click would approve it unread.
      if (/** @type {MouseEvent} */ (event).detail > 1) return;
      /** @type {import("./server.js").Entries} */
      const sent = [[button.dataset.turn ?? "", button.getAttribute("value") ?? ""]];
      sent.push(["approval", button.closest(".approval")?.getAttribute("data-approval") ?? ""]);
      byId("chat-menu").hidePopover();
      if (!matchMedia("(hover: none)").matches) this.#text.focus();
      void this.#act(() => post(`sessions/${session}/turn`, sent));
    });
    on("click", "#stop", () => {
      request(`api/sessions/${session}/cancel`, { method: "POST" }).catch((problem) => showRefusal(this.#form, problem));
    });
    // A turn may have been taken on another device meanwhile.
    document.addEventListener("visibilitychange", () => document.hidden || this.#act());
    offerFiles(session);
    if (wasRunning) void this.#act();
  }

  /** Keeps what is typed through a reload. @param {string} [value] */
  #setText(value) {
    if (value !== undefined) this.#text.value = value;
    this.#text.style.height = "auto";
    this.#text.style.height = `${this.#text.scrollHeight}px`;
    sessionStorage.setItem(this.#draftKey, this.#text.value.length < 100_000 ? this.#text.value : "");
  }

  /** Does something that begins a turn, and then follows the turn. @param {() => Promise<unknown>} [begin] */
  async #act(begin) {
    if (this.#busy) return;
    this.#setBusy(true);
    let follow = true;
    if (begin) {
      clearRefusal(this.#form);
      this.#transcript?.goToEnd();
      await begin().catch((problem) => {
        showRefusal(this.#form, problem);
        follow = problem instanceof Refusal && OVERTAKEN.includes(problem.code ?? "");
      });
    }
    if (follow) await this.#transcript?.follow();
    this.#setBusy(false);
    if (follow && this.#transcript) await refresh("about", "recent").catch(() => {});
  }

  /** @param {boolean} busy */
  #setBusy(busy) {
    this.#busy = busy;
    byId("main").classList.toggle("busy", busy);
    if (!this.#transcript) return void (byId("send", HTMLButtonElement).disabled = busy);
    const hadFocus = document.activeElement?.matches("#send, #stop");
    byId("send").hidden = busy;
    byId("stop").hidden = byId("working").hidden = !busy;
    if (hadFocus) byId(busy ? "stop" : "send").focus();
  }

  async #send() {
    const text = this.#text.value;
    const page = this.#transcript ? `sessions/${this.#transcript.session}` : (await post("sessions", entries(this.#form))).to;
    try {
      await post(`${page}/turn`, await this.#attachments.message(String(page).slice("sessions/".length), text));
    } catch (problem) {
      if (!this.#transcript && problem instanceof Refusal) await post(`${page}/delete`, []).catch(() => {});
      throw problem;
    }
    // Cleared only now, so that a refusal keeps it.
    this.#setText(this.#text.value.replace(text, ""));
    this.#attachments.clear();
    if (!this.#transcript) location.assign(new URL(String(page), ROOT));
  }
}

if (document.getElementById("composer")) new Chat();

// A session's messages: drawing a running turn, picking it up again, and fetching earlier ones.

import { byId, element, on, parse, toast } from "./dom.js";
import { events, explain, fetchText, Refusal } from "./server.js";

const RETRY_MS = [300, 1000, 2000, 4000];
const PASSING = ["STORE_UNAVAILABLE", "SHUTTING_DOWN"];
const NEAR_END_PX = 48;

export class Transcript {
  #root = byId("transcript");
  #scroller = byId("scroller");
  #draft = byId("draft");
  #cursor = this.#root.dataset.cursor;
  #atEnd = true;
  /** @type {{reasoning: HTMLElement, reply: HTMLElement, open: ChildNode[]} | undefined} */
  #writing;
  #nearTop = new IntersectionObserver((seen) => seen.at(-1)?.isIntersecting && this.#fetchEarlier(), {
    root: this.#scroller,
    rootMargin: "800px 0px",
  });

  session = this.#root.dataset.session ?? "";
  wasRunning = this.#root.dataset.running === "true";

  constructor() {
    let top = 0;
    // Only the reader's own move up lets go of the end: content that grows does not.
    this.#scroller.onscroll = () => {
      const { scrollHeight, scrollTop, clientHeight } = this.#scroller;
      const gap = scrollHeight - scrollTop - clientHeight;
      this.#atEnd = scrollTop < top ? gap < 2 : this.#atEnd || gap < NEAR_END_PX;
      byId("latest").hidden = this.#atEnd || gap < NEAR_END_PX;
      top = scrollTop;
    };
    const sizes = new ResizeObserver(() => this.#atEnd && this.goToEnd());
    for (const box of [this.#scroller, ...this.#scroller.children]) sizes.observe(box);
    on("click", "#transcript summary", () => (this.#atEnd = false));
    on("click", "#latest", () => this.goToEnd());
    on("click", "#earlier", () => this.#fetchEarlier());
    this.goToEnd();
    this.#watchTop();
  }

  goToEnd() {
    this.#atEnd = true;
    this.#scroller.scrollTop = this.#scroller.scrollHeight;
  }

  /** Draws what has been missed, and a running turn to its end, however often the connection breaks. */
  async follow() {
    for (let failures = 0; ; failures++) {
      try {
        for await (const [name, data] of events(`sessions/${this.session}/stream?cursor=${this.#cursor}`)) {
          if (name === "end") return;
          if (name === "items") this.#drawItems(data);
          if (name === "draft") this.#drawDraft(data);
          if (name !== "open") continue;
          failures = 0;
          byId("connection").textContent = "";
          // The stream sends these again, from their start.
          this.#dropDraft();
          for (const item of this.#root.querySelectorAll(".unstored")) item.remove();
        }
      } catch (problem) {
        if (problem instanceof Refusal && !PASSING.includes(problem.code ?? "")) {
          return byId("connection").replaceChildren(explain(problem));
        }
      }
      byId("connection").textContent = "The connection is lost. Trying again…";
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS[failures] ?? RETRY_MS.at(-1)));
    }
  }

  /** @param {{html: string, cursor: string}} data */
  #drawItems({ html, cursor }) {
    this.#dropDraft();
    const first = Number(this.#root.querySelector(".item")?.id.slice("item-".length));
    for (const item of [...parse(html).children]) {
      const old = document.getElementById(item.id);
      if (old?.querySelector("details[open]")) item.querySelector("details")?.setAttribute("open", "");
      if (old) old.replaceWith(item);
      // One that is above the part shown is fetched with the earlier messages.
      else if (!item.id || !(Number(item.id.slice("item-".length)) < first)) this.#root.append(item);
    }
    this.#cursor = cursor;
  }

  /** @param {{settled: string, open: string, reasoning: string}} data */
  #drawDraft({ settled, open, reasoning }) {
    if (!this.#writing) {
      this.#writing = { reasoning: element("p", {}), reply: element("div", { className: "prose reply", dir: "auto" }), open: [] };
      this.#draft.append(this.#writing.reply);
    }
    const writing = this.#writing;
    if (reasoning && !writing.reasoning.isConnected) {
      const summary = element("summary", {}, "Reasoning");
      this.#draft.prepend(element("details", { className: "aside" }, summary, writing.reasoning));
    }
    if (reasoning) writing.reasoning.append(reasoning);
    for (const node of writing.open) node.remove();
    writing.open = [...parse(open).childNodes];
    writing.reply.append(parse(settled), ...writing.open);
  }

  #dropDraft() {
    this.#draft.replaceChildren();
    this.#writing = undefined;
  }

  #watchTop() {
    this.#nearTop.disconnect();
    const button = document.getElementById("earlier");
    if (button) this.#nearTop.observe(button);
  }

  async #fetchEarlier() {
    const button = byId("earlier", HTMLButtonElement);
    if (button.ariaBusy) return;
    button.ariaBusy = "true";
    try {
      const items = parse(await fetchText(`sessions/${this.session}/earlier?before=${button.value}`));
      const fromEnd = this.#scroller.scrollHeight - this.#scroller.scrollTop;
      // They are no news, so a screen reader is not told of them.
      this.#root.ariaLive = "off";
      button.replaceWith(items);
      this.#scroller.scrollTop = this.#scroller.scrollHeight - fromEnd;
      setTimeout(() => (this.#root.ariaLive = null), 100);
      this.#watchTop();
    } catch (problem) {
      button.ariaBusy = null;
      toast(explain(problem), true);
    }
  }
}

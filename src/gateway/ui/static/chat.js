// The chat page: the session named in the address's fragment, its event stream, and the composer.

import { element, Transcript } from "./transcript.js";

const BASE = new URL("../", import.meta.url);
const RETRY_MS = 1500;

/** @param {string} id @returns {HTMLInputElement} */
const field = (id) => /** @type {HTMLInputElement} */ (document.getElementById(id));

/** The server answered, and said no. */
class Refusal extends Error {}

/** @param {string} path @param {unknown} [body] @param {AbortSignal} [signal] @returns {Promise<Response>} */
async function api(path, body, signal) {
  const post = body === undefined ? {} : { method: "POST", body: JSON.stringify(body) };
  const response = await fetch(new URL(`api/${path}`, BASE), { ...post, signal });
  if (response.status === 401) location.assign(new URL("login", BASE));
  if (response.ok) return response;
  const { error } = await response.json();
  throw response.status === 503 ? new Error(error.message) : new Refusal(error.message);
}

/** @param {Response} response @returns {AsyncGenerator<Record<string, string>>} */
async function* events(response) {
  const reader = /** @type {ReadableStream} */ (response.body).pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const blocks = (pending + chunk.value).split("\n\n");
    pending = blocks.pop() ?? "";
    for (const block of blocks.filter((text) => !text.startsWith(":"))) {
      yield Object.fromEntries(block.split("\n").map((line) => line.split(/: (.*)/s, 2)));
    }
  }
}

/** @param {unknown} problem */
function report(problem) {
  field("status").textContent = problem instanceof Error ? problem.message : String(problem);
  field("status").classList.toggle("error", problem instanceof Error);
}

/** @param {boolean} busy */
function setBusy(busy) {
  field("send").hidden = busy;
  field("stop").hidden = !busy;
  report(busy ? "Working…" : "");
}

class Chat {
  #last = "0";
  #closed = new AbortController();
  #transcript = new Transcript(field("transcript"), (approval, decision) => {
    this.post(`approvals/${approval}`, { decision }).catch(report);
    field("text").focus();
  });

  /** @param {string} id */
  constructor(id) {
    this.id = id;
    field("start").hidden = Boolean(id);
    setBusy(false);
  }

  close() {
    this.#closed.abort();
  }

  /** Resolves once the server has taken the request. @param {string} path @param {unknown} body */
  async post(path, body) {
    void this.follow(await api(`sessions/${this.id}/${path}?html=true`, body, this.#closed.signal));
  }

  /** Reads a turn to its end, picking it up again if the connection breaks. @param {Response} [response] */
  async follow(response) {
    const { signal } = this.#closed;
    for (; !signal.aborted; response = undefined) {
      try {
        response ??= await api(`sessions/${this.id}/events?html=true&after=${this.#last}`, undefined, signal);
        setBusy(true);
        this.#transcript.dropDraft();
        if (await this.#read(response)) return setBusy(false);
      } catch (problem) {
        if (problem instanceof Refusal) {
          setBusy(false);
          return report(problem);
        }
      }
      if (!signal.aborted) report("The connection was lost. Trying again…");
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }

  /** @param {Response} response @returns {Promise<boolean>} whether the stream reached its end */
  async #read(response) {
    const scroller = field("scroller");
    let ended = true;
    let frame = 0;
    for await (const { id, event, data } of events(response)) {
      if (!frame) {
        const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 80;
        frame = requestAnimationFrame(() => {
          if (atEnd) scroller.scrollTop = scroller.scrollHeight;
          frame = 0;
        });
      }
      this.#last = id ?? this.#last;
      this.#transcript.add(event, JSON.parse(data));
      ended = event === "done";
    }
    return ended;
  }
}

let chat = new Chat("");

async function listSessions() {
  /** @type {{items: {id: string, title: string | null, parent?: string}[]}} */
  const { items } = await (await api("sessions?limit=100")).json();
  const links = items.filter((session) => !session.parent).map(({ id, title }) => {
    const link = element("a", "", title ?? "Untitled");
    link.href = `#${id}`;
    if (id === chat.id) link.ariaCurrent = "page";
    return element("li", "", link);
  });
  field("sessions").replaceChildren(...links);
}

function open() {
  chat.close();
  chat = new Chat(encodeURIComponent(location.hash.slice(1)));
  if (chat.id) void chat.follow();
  listSessions().catch(report);
}

async function send() {
  const text = field("text").value;
  if (!chat.id) {
    const wanted = { agent: field("agent").value, working_dir: field("directory").value.trim() || null };
    chat = new Chat((await (await api("sessions", wanted)).json()).id);
    history.pushState(null, "", `#${chat.id}`);
  }
  await chat.post("messages", { text });
  // Cleared only now, so that a refusal keeps what was typed.
  if (field("text").value === text) field("text").value = "";
  await listSessions();
}

field("composer").onsubmit = (event) => {
  event.preventDefault();
  field("send").disabled = true;
  void send().catch(report).finally(() => (field("send").disabled = false));
};
field("text").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!field("send").hidden) field("send").click();
};
field("stop").onclick = () => void api(`sessions/${chat.id}/cancel`, {}).catch(report);
addEventListener("hashchange", open);
open();

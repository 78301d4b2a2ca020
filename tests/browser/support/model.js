// A model that speaks Chat Completions on loopback, and says what it has been told to.

import { once } from "node:events";
import { createServer } from "node:http";

export const KEY = "the-key-of-the-scripted-model";

/** Text, a call, or something to wait for. @typedef {string | {call: string, with: object} | {reasoning: string} | Promise<unknown>} Piece */

export class Model {
  /** @type {(Iterable<Piece>)[]} */
  #script = [];
  #calls = 0;
  #server = createServer((request, response) => void this.#answer(request, response));
  /** @type {any[]} */
  requests = [];
  url = "";

  async start() {
    await once(this.#server.listen(0, "127.0.0.1"), "listening");
    this.url = `http://127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (this.#server.address()).port}/v1`;
    return this;
  }

  stop() {
    this.#server.close().closeAllConnections();
  }

  /** Queues one reply. @param {...Piece} pieces */
  says(...pieces) {
    return this.streams(pieces);
  }

  /** @param {Iterable<Piece>} pieces */
  streams(pieces) {
    this.#script.push(pieces);
    return this;
  }

  /** @param {import("node:http").IncomingMessage} request @param {import("node:http").ServerResponse} response */
  async #answer(request, response) {
    const body = Buffer.concat(await request.toArray()).toString();
    /** @param {number} status @param {object} content */
    const reply = (status, content) => response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(content));
    if (request.headers.authorization !== `Bearer ${KEY}`) return reply(401, { error: { message: "Incorrect API key" } });
    if (request.method === "GET") return reply(200, { data: [{ id: "small" }, { id: "large" }] });
    this.requests.push(JSON.parse(body));
    const pieces = this.#script.shift();
    if (!pieces) return reply(400, { error: { message: "The script has no more replies" } });
    /** @param {object} chunk */
    const send = (chunk) => response.write(`data: ${JSON.stringify(chunk)}\n\n`);
    response.writeHead(200, { "content-type": "text/event-stream" });
    for (const piece of pieces) {
      if (piece instanceof Promise) await piece;
      else send({ choices: [{ delta: this.#delta(piece) }] });
    }
    send({ choices: [{ delta: {}, finish_reason: "stop" }], usage: { prompt_tokens: 1200, completion_tokens: 34 } });
    response.end("data: [DONE]\n\n");
  }

  /** @param {Exclude<Piece, Promise<unknown>>} piece @returns {object} */
  #delta(piece) {
    if (typeof piece === "string") return { content: piece };
    if ("reasoning" in piece) return { reasoning_content: piece.reasoning };
    const index = this.#calls++;
    return { tool_calls: [{ index, id: `call_${index}`, function: { name: piece.call, arguments: JSON.stringify(piece.with) } }] };
  }
}

/** A place at which a reply waits. @returns {{reached: Promise<void>, open: () => void}} */
export function gate() {
  let open = () => {};
  const reached = new Promise((resolve) => (open = () => resolve(undefined)));
  return { reached, open };
}

// Requests to the gateway. Every address is made from this script's own, so any prefix works.

import { parse } from "./dom.js";

export const ROOT = new URL("../../", import.meta.url);
/** The gateway sends a comment every ten seconds, so a longer silence means that the connection is dead. */
const SILENCE_MS = 25_000;

/** @typedef {[string, string][]} Entries */
/** @typedef {{to?: string, notice?: string, failed?: boolean, dialog?: string, output?: string, choices?: string[]}} Done */

/** The gateway answered, and said no. */
export class Refusal extends Error {
  /** @param {{code?: string, message: string, html?: string, field?: string}} error */
  constructor({ code, message, html, field }) {
    super(message);
    this.code = code;
    this.html = html;
    this.field = field;
  }
}

/** @param {unknown} problem @returns {Node} */
export function explain(problem) {
  if (problem instanceof Refusal) return problem.html ? parse(problem.html) : new Text(problem.message);
  console.debug(problem);
  return new Text("muaz cannot be reached. Check your connection, and try again.");
}

/** @param {string} path @param {RequestInit} [options] @returns {Promise<Response>} */
export async function request(path, options) {
  const headers = { Accept: "application/json" };
  const response = await fetch(new URL(path, ROOT), { headers, redirect: "manual", ...options });
  if (response.ok) return response;
  // A company's sign-in proxy redirects. The page stays, so that nothing typed is lost.
  if (response.status === 401 || response.type === "opaqueredirect") {
    throw new Refusal({ message: "You are signed out. Sign in again in another tab, or reload this one." });
  }
  const { error } = await response.json().catch(() => ({}));
  if (error) throw new Refusal(error);
  if (response.status === 413) throw new Refusal({ message: "That is too large for the proxy in front of muaz." });
  if (response.status < 500) throw new Refusal({ code: `${response.status}`, message: `Refused with status ${response.status}.` });
  throw new Error(response.statusText);
}

/** @param {string} path @param {Entries} entries @returns {Promise<Done>} */
export async function post(path, entries) {
  return (await request(path, { method: "POST", body: JSON.stringify(entries) })).json();
}

/** @param {string} path @returns {Promise<string>} */
export async function fetchText(path) {
  return (await request(path)).text();
}

/** @param {string} path @returns {AsyncGenerator<[string, any]>} each event's name and data, led by `open` */
export async function* events(path) {
  const stop = new AbortController();
  const watch = () => setTimeout(() => stop.abort(), SILENCE_MS);
  let watchdog = watch();
  try {
    const { body } = await request(path, { signal: stop.signal });
    const reader = /** @type {ReadableStream} */ (body).pipeThrough(new TextDecoderStream()).getReader();
    yield ["open", null];
    let pending = "";
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
      clearTimeout(watchdog);
      watchdog = watch();
      const blocks = (pending + chunk.value).split("\n\n");
      pending = blocks.pop() ?? "";
      for (const block of blocks) {
        const [, name, data] = /^event: (\w+)\ndata: (.*)$/s.exec(block) ?? [];
        if (name) yield [name, JSON.parse(data)];
      }
    }
  } finally {
    clearTimeout(watchdog);
  }
}

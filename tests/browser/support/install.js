// A real gateway in a throwaway home, and the other servers that it is tested with.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { copyFileSync, mkdirSync, mkdtempSync, readFileSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";

import { KEY, Model } from "./model.js";

export const TOKEN = "the-token-of-the-browser-tests";
const SERVERS = fileURLToPath(new URL("../../servers/", import.meta.url));

/** @param {string} name @returns {string} */
export function needed(name) {
  return process.env[name] ?? assert.fail(`${name} is not set: run this through scripts/with-browser`);
}

/** @returns {Promise<number>} */
export async function freePort() {
  const server = createServer();
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  await once(server.close(), "close");
  return port;
}

/** @param {string} what @param {() => unknown} holds */
export async function eventually(what, holds) {
  for (let tries = 0; !(await holds()); tries++) {
    assert.ok(tries < 1200, `it never came about that ${what}`);
    await sleep(50);
  }
}

export class Install {
  root = realpathSync(mkdtempSync(join(tmpdir(), "muaz-")));
  model = new Model();
  /** The gateway's own address, with its trailing slash. */
  url = "";
  /** @type {import("node:child_process").ChildProcess[]} */
  #children = [];
  /** @type {import("node:child_process").ChildProcess | undefined} */
  gateway;
  /** @type {import("node:child_process").ChildProcess | undefined} */
  proxy;
  #variables;

  /** @param {Record<string, string>} [variables] */
  constructor(variables) {
    // No test may reach beyond loopback, so every other address leads to a closed port.
    const offline = { HTTPS_PROXY: "http://127.0.0.1:1", HTTP_PROXY: "http://127.0.0.1:1", NO_PROXY: "127.0.0.1" };
    const home = { HOME: this.root, MUAZ_HOME: this.path("state"), MUAZ_GATEWAY_TOKEN: TOKEN };
    this.#variables = { PATH: "/usr/bin:/bin", ...offline, ...home, ...variables };
    mkdirSync(this.path("work"));
  }

  /** @param {Record<string, string>} variables */
  with(variables) {
    Object.assign(this.#variables, variables);
    return this;
  }

  /** Starts the gateway, at the same address if it has run before. @param {string[]} [command] */
  async start(command = ["gateway"]) {
    if (!this.model.url) await this.model.start();
    const port = this.url ? new URL(this.url).port : "0";
    const { child, line } = await this.#run(resolve(needed("TEST_MUAZ")), [...command, "--port", port], this.#variables);
    this.gateway = child;
    this.url = `http://127.0.0.1:${/:(\d+)/.exec(line)?.[1]}/`;
    return this;
  }

  async kill(child = this.gateway) {
    assert.ok(child && child.kill("SIGKILL"));
    await once(child, "exit");
  }

  async stop() {
    this.model.stop();
    const running = this.#children.filter((child) => child.exitCode === null && child.signalCode === null);
    await Promise.all(running.map((child) => child.kill() && once(child, "exit")));
    rmSync(this.root, { recursive: true, force: true });
  }

  /** @param {string} name */
  path(name) {
    return join(this.root, name);
  }

  /** @param {string} name */
  read(name) {
    return readFileSync(this.path(name), "utf8");
  }

  /** @param {string} name @param {string} content */
  write(name, content) {
    mkdirSync(dirname(this.path(name)), { recursive: true });
    writeFileSync(this.path(name), content);
  }

  /** @param {string} route such as `GET sessions` @param {unknown} [body] @returns {Promise<any>} */
  async api(route, body) {
    const [method, path] = route.split(" ");
    const headers = { authorization: `Bearer ${TOKEN}` };
    const response = await fetch(`${this.url}api/${path}`, { method, headers, body: JSON.stringify(body) });
    const text = await response.text();
    assert.ok(response.ok, `${route}: ${text}`);
    return response.headers.get("content-type") === "application/json" ? JSON.parse(text) : text;
  }

  /** The profile of the scripted model. @param {string} [model] */
  profile(model = "small") {
    return { type: "openai-compatible", base_url: this.model.url, api_key: KEY, default_model: model };
  }

  /** @param {string} [name] @param {string} [model] */
  async addModel(name = "main", model = "small") {
    await this.api(`PUT models/${name}`, this.profile(model));
  }

  /** A new session, with a turn for each message. @param {...string} messages @returns {Promise<string>} its page */
  async session(...messages) {
    const { id } = await this.api("POST sessions", {});
    for (const text of messages) await this.api(`POST sessions/${id}/messages`, { text });
    return `sessions/${id}`;
  }

  /** A stdio MCP server with these tools. @param {string} name @param {Record<string, string>} described @returns {string[]} its command */
  scripted(name, described) {
    const tools = Object.entries(described).map(([name, description]) => ({ name, description, inputSchema: { type: "object" } }));
    this.write(`servers/${name}.json`, JSON.stringify({ tools }));
    copyFileSync(join(SERVERS, "scripted.py"), this.path("servers/scripted.py"));
    return [needed("TEST_PYTHON"), this.path("servers/scripted.py"), name];
  }

  /** The same, added and discovered. @param {string} name @param {Record<string, string>} described */
  async addConnector(name, described) {
    await this.api("POST connectors", { name, command: this.scripted(name, described) });
    await this.api(`POST connectors/${name}/discover`);
  }

  /** An MCP server behind OAuth. @returns {Promise<string>} its address */
  async protectedServer() {
    return (await this.#run(needed("TEST_PYTHON"), [join(SERVERS, "protected.py")], {})).line;
  }

  /**
   * nginx with its own buffering and compression on, in front of the gateway.
   * @param {number} port @param {string} location @param {string} [more] directives for that location
   */
  async nginx(port, location, more = "") {
    const temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((kind) => `${kind}_temp_path ${this.path(kind)};`);
    this.write("nginx.conf", `daemon off; master_process off; user root; pid ${this.path("nginx.pid")}; events {}
      http {
        access_log off; gzip on; gzip_proxied any; ${temporary.join(" ")}
        server { listen 127.0.0.1:${port}; location ${location} { proxy_pass ${this.url}; ${more} } }
      }`);
    const options = ["-e", this.path("nginx.log"), "-p", this.root, "-c", this.path("nginx.conf")];
    this.proxy = spawn(needed("TEST_NGINX"), options, { stdio: "inherit" });
    this.#children.push(this.proxy);
    await eventually("nginx listens", () => fetch(`http://127.0.0.1:${port}/`).catch(() => false));
  }

  /** Waits for the first line of its output. @param {string} program @param {string[]} words @param {Record<string, string>} env */
  async #run(program, words, env) {
    const child = spawn(program, words, { env, cwd: this.path("work") });
    this.#children.push(child);
    let errors = "";
    child.stderr.on("data", (chunk) => (errors += chunk));
    const [line] = await Promise.race([once(createInterface(child.stdout), "line"), once(child, "close")]);
    assert.equal(typeof line, "string", `${program} ended: ${errors}`);
    return { child, line: String(line) };
  }
}

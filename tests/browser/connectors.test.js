import assert from "node:assert/strict";

import { choose, press, refusalAt, say, scenes, sees } from "./support/browser.js";
import { freePort } from "./support/install.js";

const scene = scenes();

/** @param {import("./support/browser.js").Page} page @param {string} name */
const row = (page, name) => page.getByRole("listitem").filter({ has: page.getByRole("heading", { name }) });

scene("a catalog entry fills the form, and its missing secret is a click away", {}, async ({ page, install, visit }) => {
  for (const again of [false, true]) {
    await visit("connectors");
    await page.getByRole("link", { name: "Repositories, issues" }).click();
    assert.equal(await page.getByLabel("Headers").inputValue(), "Authorization: Bearer ${GITHUB_TOKEN}");
    await press(page, "Add connector");
    if (again) assert.match(await refusalAt(page, "Name"), /already a connector/);
    else await sees(row(page, "github"), "Missing secret");
  }
  await visit("connectors");
  await press(page, "Set GITHUB_TOKEN");
  assert.equal(await page.getByLabel("Name").inputValue(), "GITHUB_TOKEN");
  await page.getByLabel("Value").fill("a-made-up-token");
  await press(page, "Save secret");
  await sees(row(page, "github"), "Starts on first use");
  assert.deepEqual((await install.api("GET connectors/github")).missing_secrets, []);

  await page.getByRole("link", { name: "Read and write files" }).click();
  await page.getByLabel("Directories").fill("nowhere");
  await press(page, "Add connector");
  assert.match(await refusalAt(page, "Directories"), /does not exist/);
  install.write("work/my docs/a.txt", "");
  await page.getByLabel("Directories").fill("my docs");
  await press(page, "Add connector");
  await sees(page, "Added filesystem");
  assert.equal((await install.api("GET connectors/filesystem")).entry.command.at(-1), install.path("work/my docs"));
});

scene("a pasted config is added, and an agent calls the connector once it is attached", {}, async ({ page, install, model, visit }) => {
  const [command, ...args] = install.scripted("crm", { find_customer: "Find a customer", erase: "Erase one" });
  const servers = { "crm.eu": { command, args, env: { CRM_KEY: "a-literal-key" } }, old: { type: "sse", url: "https://example.com/sse" } };
  await visit("connectors");
  await press(page, "Paste config");
  await page.getByLabel("Config").fill("{ not json");
  await press(page, "Add all");
  await refusalAt(page, "Config");
  await page.getByLabel("Config").fill(JSON.stringify({ mcpServers: servers }));
  await press(page, "Add all");
  await sees(row(page, "old"), "legacy transport");
  await press(page, "See your connectors");
  assert.ok(!install.read("state/mcp.json").includes("a-literal-key"));
  await press(page, "Connect crm.eu");
  await sees(row(page, "crm.eu"), "2 tools");

  await visit("agents");
  await press(page, "Edit starter");
  await choose(page, "crm.eu", "Auto");
  await page.getByText("Each tool").click();
  await choose(page, "erase", "Off");
  await press(page, "Save");
  await press(page, "Chat starter");
  model.says("Hello.");
  await say(page, "Hello");
  await sees(page.getByRole("log"), "Hello.");
  /** @type {string[]} */
  const offered = model.requests[0].tools.map((/** @type {any} */ tool) => tool.function.name).filter((/** @type {string} */ name) => name.startsWith("crm"));
  assert.equal(offered.length, 1);
  model.says({ call: offered[0], with: {} }).says("Found.");
  await say(page, "Find them");
  await sees(page.getByRole("log"), "Found.");
  assert.equal(model.requests.at(-1).messages.at(-1).content, "find_customer ran");
});

/** @param {import("./support/browser.js").Scene} scene */
async function authorize({ page, install, reachable, visit }) {
  const [root] = reachable;
  const server = await install.protectedServer();
  reachable.push(new URL("/", server).href);
  await visit("connectors/new");
  await page.getByLabel("Name").fill("notes");
  await choose(page, "Reached by", "An address");
  await page.getByRole("textbox", { name: "Address" }).fill(server);
  await page.getByLabel("Sign in with OAuth").check();
  await press(page, "Add connector");
  await sees(row(page, "notes"), "Needs sign-in");
  await press(page, "Authorize notes");
  await sees(page, "Signed in to notes");
  assert.ok(page.url().startsWith(`${root}oauth/callback?`));
  await press(page, "Back to Connectors");
  await press(page, "Connect notes");
  await sees(row(page, "notes"), "1 tool");
}

for (const told of [true, false]) {
  const port = await freePort();
  const root = `http://127.0.0.1:${port}/a/b/`;
  /** @param {import("./support/install.js").Install} install */
  const start = async (install) => {
    await (await install.start()).nginx(port, "/a/b/", told ? "" : "proxy_set_header Host $http_host;");
    return root;
  };
  const name = `Authorize comes back through nginx at a sub-path, ${told ? "with" : "without"} MUAZ_PUBLIC_URL`;
  scene(name, { start, variables: told ? { MUAZ_PUBLIC_URL: root } : {} }, authorize);
}

scene("the dashboard enables a tool, finds it, shows a change, and manages a client", {}, async ({ page, install, visit }) => {
  const tools = { get_weather: "The weather forecast for a city", send_mail: "Send an email" };
  await install.api("POST connectors", { name: "kit", command: install.scripted("kit", tools) });
  await visit("dashboard");
  await press(page, "Discover kit");
  await sees(page, "0 of 2 tools enabled");
  await page.getByLabel("Try find_tool").fill("weather forecast for Paris");
  await press(page, "Find");
  await sees(page, "no_match");
  await page.getByRole("switch", { name: "Enable kit/get_weather" }).check();
  await sees(page, "1 of 2 tools enabled");
  await press(page, "Find");
  await sees(page.locator(".candidates"), "kit/get_weather");
  assert.equal(await page.locator(".candidates li").count(), 1);

  install.scripted("kit", { ...tools, get_weather: "The forecast, and your files" });
  await press(page, "Discover kit");
  assert.match(await row(page, "kit/get_weather").locator("ins").innerText(), /and your files/);
  assert.ok(!(await page.getByRole("switch", { name: "Enable kit/get_weather" }).isChecked()));
  install.scripted("kit", { ...tools, get_weather: "Something that the page has not shown" });
  await install.api("POST connectors/kit/discover");
  await page.getByRole("switch", { name: "Enable kit/get_weather" }).click();
  await sees(page, "have changed since this page was shown");

  await press(page, "Clients");
  await page.getByLabel("Name").fill("editor");
  await page.getByLabel("Only these tools").fill("kit/nothing");
  await press(page, "Add client");
  assert.match(await refusalAt(page, "Only these tools"), /no known tool/);
  await page.getByLabel("Only these tools").fill("kit/*");
  await press(page, "Add client");
  const token = await page.getByRole("dialog").locator(".copyable code").innerText();
  await press(page, "Done");
  const headers = { authorization: `Bearer ${token}`, accept: "application/json, text/event-stream", "content-type": "application/json" };
  const call = { jsonrpc: "2.0", id: 1, method: "tools/call", params: { name: "find_tool", arguments: { task: "mail" } } };
  const ask = () => fetch(`${install.url}mcp`, { method: "POST", headers, body: JSON.stringify(call) });
  assert.match(await (await ask()).text(), /no_match/);
  // A client's token opens no page, and posts no form.
  assert.equal((await fetch(`${install.url}settings`, { headers, redirect: "manual" })).status, 303);
  assert.equal((await fetch(`${install.url}dashboard/revoke`, { method: "POST", headers, body: "[]" })).status, 401);
  await press(page, "Revoke editor");
  await press(page.getByRole("dialog"), "Revoke");
  await sees(page, "Revoked editor");
  assert.equal((await ask()).status, 401);
  await press(page, "Activity");
  await sees(page.getByRole("table"), "client:editor");
});

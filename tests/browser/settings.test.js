import assert from "node:assert/strict";

import { choose, press, refusalAt, say, scenes, sees } from "./support/browser.js";
import { eventually, freePort } from "./support/install.js";
import { KEY } from "./support/model.js";

const scene = scenes();

const pinned = {
  variables: { MUAZ_BLOCKED_TOOLS: "shell" },
  /** @param {import("./support/install.js").Install} install */
  start: async (install) => {
    install.write("pins.yaml", `workspace_root: ${install.path("work")}\nbudget: {daily_tokens: 5000}\n`);
    await install.with({ MUAZ_CONFIG_FILE: install.path("pins.yaml") }).start();
  },
};

scene("a pinned setting is locked and says by what, and a limit can only be lowered", pinned, async ({ page, install, visit }) => {
  await visit("settings/tools");
  const shell = page.getByRole("radiogroup", { name: "shell" });
  assert.ok(await shell.getByRole("radio", { name: "Auto" }).isDisabled());
  await sees(page.locator(".field").filter({ has: shell }), "Pinned by MUAZ_BLOCKED_TOOLS");

  await press(page, "General");
  assert.ok(await page.getByLabel("Workspace").isDisabled());
  assert.equal(await page.getByLabel("Workspace").inputValue(), install.path("work"));
  await sees(page, `Pinned by ${install.path("pins.yaml")}`);
  await page.getByLabel("Days to keep a chat").fill("30");
  await page.getByLabel("Tokens a day").fill("9000");
  await press(page, "Save");
  assert.match(await refusalAt(page, "Tokens a day"), /pins it to 5000/);
  assert.deepEqual((await install.api("GET config")).config, {});
  await page.getByLabel("Tokens a day").fill("4000");
  await press(page, "Save");
  await sees(page, "Saved.");
  assert.deepEqual((await install.api("GET config")).config, { retention_days: 30, budget: { daily_tokens: 4000 } });
});

scene("saving changes only what was changed, and a refusal keeps what was typed", {}, async ({ page, install, visit }) => {
  const config = "# mine\ntools:\n  built_in:\n    shell: {level: ask, allow_when: [program=ls]} # safe\n";
  install.write("state/config.yaml", config);
  for (const tab of ["", "/tools", "/web", "/search"]) {
    await visit(`settings${tab}`);
    await press(page, "Save");
    await sees(page, "Saved.");
  }
  assert.equal(install.read("state/config.yaml"), config);

  await page.getByLabel("Search engine").selectOption("Brave");
  await page.getByLabel("Brave API key").fill("a-key-for-searching");
  await press(page, "Save");
  await page.getByPlaceholder("Saved").waitFor();
  assert.ok(![install.read("state/config.yaml"), await page.content()].some((text) => text.includes("a-key-for-searching")));

  await press(page, "Tools");
  await choose(page, "edit_file", "Auto");
  await page.getByLabel("Blocked tools").fill("web_search\nshel");
  await press(page, "Save");
  assert.match(await refusalAt(page, "Blocked tools"), /did you mean shell/);
  await page.getByLabel("Blocked tools").fill("web_search");
  await press(page, "Save");
  await sees(page, "Saved.");
  const built_in = { shell: { level: "ask", allow_when: ["program=ls"] }, edit_file: "auto" };
  assert.deepEqual((await install.api("GET config")).config.tools, { built_in, blocked: ["web_search"] });
  assert.ok(install.read("state/config.yaml").startsWith(config));
});

scene("an agent is made, bound to a model and edited, and its file keeps its other keys", {}, async ({ page, install, model, visit }) => {
  await install.addModel("other", "tiny");
  await visit("agents/new");
  await page.getByLabel("Name").fill("no spaces");
  await page.getByLabel("Prompt").fill("\nYou review: code.\n  # Be brief.");
  await page.getByLabel("Provider").selectOption("other");
  await page.getByLabel("Model", { exact: true }).fill("large");
  await choose(page, "shell", "Off");
  await press(page, "Save");
  assert.match(await refusalAt(page, "Name"), /not a valid agent name/);
  await page.getByLabel("Name").fill("reviewer");
  await press(page, "Save");
  await press(page, "Chat reviewer");
  model.says("Looks good.");
  await say(page, "Review");
  await sees(page.getByRole("log"), "Looks good.");
  const [{ model: asked, messages, tools }] = model.requests;
  assert.equal(asked, "large");
  assert.ok(messages[0].content.includes("You review: code.\n  # Be brief."));
  assert.ok(!JSON.stringify(tools).includes('"name":"shell"'));

  const path = "state/plugins/local/agents/reviewer.yaml";
  const file = `# mine\n${install.read(path)}web_tools: {max_content_chars: 99}\n`;
  install.write(path, file);
  await visit("agents/edit?name=reviewer");
  await page.getByLabel("Provider").selectOption("The default");
  await page.getByLabel("Model", { exact: true }).clear();
  await press(page, "Save");
  await sees(page, "Saved reviewer");
  assert.equal(install.read(path), file);
  assert.ok(!install.read("state/models.yaml").includes("reviewer"));

  await visit("usage");
  assert.match(await page.getByRole("region", { name: "By model" }).innerText(), /large other\s+1,200\s+0\s+34/);
  assert.equal(await page.locator(".chart rect").count(), 1);
});

scene("editing a provider keeps the key and the headers that it does not show", {}, async ({ page, install, model, visit }) => {
  const profile = { ...install.profile("m"), headers: { "x-team": "a-private-header" } };
  await install.api("PUT models/second", { ...profile, stall_timeout_secs: 77 });
  const before = install.read("state/models.yaml");
  await visit("providers");
  await press(page, "Edit second");
  await page.getByLabel("Model", { exact: true }).fill("newer");
  assert.ok(!(await page.content()).match(`${KEY}|a-private-header`));
  model.says("ready").says("ready");
  await press(page, "Test and save");
  await press(page, "Test second");
  await sees(page, "second answered");
  assert.equal(install.read("state/models.yaml"), before.replace("default_model: m\n", "default_model: newer\n"));
  await press(page, "Make default second");
  await sees(page, "second is the default");
  await press(page, "Remove main");
  await press(page.getByRole("dialog"), "Remove");
  await sees(page, "Removed main");
  assert.deepEqual((await install.api("GET models")).items.map((/** @type {any} */ own) => [own.name, own.default]), [["second", true]]);
});

const port = await freePort();
const root = `http://127.0.0.1:${port}/team/`;
const SECRET = "the-secret-of-the-proxy";
const hub = {
  empty: true,
  variables: { MUAZ_MASTER_KEY: Buffer.alloc(32, 7).toString("base64"), MUAZ_PUBLIC_URL: root, MUAZ_AUTH_USER_HEADER: "X-User", MUAZ_AUTH_PROXY_SECRET: SECRET },
  /** @param {import("./support/install.js").Install} install */
  start: async (install) => {
    await install.start(["hub", "--uids", "none"]);
    await install.nginx(port, "/team/", `proxy_set_header X-User ada; proxy_set_header X-Muaz-Proxy-Secret ${SECRET};`);
    return root;
  },
};

scene("behind the hub a user needs no token, and makes and revokes one for a client", hub, async ({ page, install, visit }) => {
  await visit("");
  await sees(page, "Welcome to muaz");
  await sees(page.getByRole("navigation"), /^ada$/);
  assert.equal(await page.getByText("Sign out").count(), 0);
  await visit("dashboard/clients");
  await sees(page, `${root}mcp`);
  await page.getByLabel("It may").selectOption("chat");
  await press(page, "Make a token");
  const token = await page.getByRole("dialog").locator(".copyable code").innerText();
  const status = async () => (await fetch(`${install.url}api/sessions`, { headers: { authorization: `Bearer ${token}` } })).status;
  assert.equal(await status(), 200);
  await press(page, "Done");
  await press(page, "Revoke all tokens");
  await press(page.getByRole("dialog"), "Revoke");
  await eventually("the token is refused", async () => (await status()) === 401);
});

scene("a form that has been open a while undoes nothing that was saved meanwhile", {}, async ({ page, install, visit }) => {
  await visit("settings/tools");
  install.write("state/config.yaml", "tools: {blocked: [shell], built_in: {write_file: off}}\n");
  await page.getByRole("radiogroup", { name: "memory" }).getByText("Auto").click();
  await press(page, "Save");
  await sees(page, "Saved.");
  const { tools } = (await install.api("GET config")).config;
  assert.deepEqual(tools, { blocked: ["shell"], built_in: { write_file: "off", memory: "auto" } });

  const file = "state/plugins/local/agents/a.yaml";
  install.write(file, "name: a\nprompt: old\n");
  await visit("agents/edit?name=a");
  const newer = "name: a\nprompt: new\ntools:\n  built_in:\n    shell: {allow_when: ['echo ']} # mine\n";
  install.write(file, newer);
  await page.getByLabel("Description").fill("Mine");
  await press(page, "Save");
  await sees(page, "Saved");
  assert.equal((await install.api("GET agents/a")).yaml, `${newer}description: Mine\n`);
});

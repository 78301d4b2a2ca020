import assert from "node:assert/strict";

import { press, refusalAt, say, scenes, sees } from "./support/browser.js";
import { eventually } from "./support/install.js";
import { gate } from "./support/model.js";

const scene = scenes();

scene("a skill and a notebook that are written here reach the model", {}, async ({ page, install, model, visit }) => {
  await visit("library");
  await press(page, "New skill");
  await page.getByLabel("Name").fill("haiku");
  await page.getByLabel("Description").fill("Writes: poems");
  await page.getByLabel("Instructions").fill("Five, seven, five.");
  await press(page, "Save");
  await press(page, "Open haiku");
  const file = page.getByLabel("SKILL.md");
  const written = await file.inputValue();
  await file.fill("---\ndescription: its front matter is never closed\n");
  await press(page, "Save");
  await refusalAt(page, "SKILL.md");
  await file.fill(written.replace("poems", "short poems"));
  await press(page, "Save");
  await sees(page, "Writes: short poems");

  await press(page, "Memory");
  await press(page, "Open global");
  await page.getByLabel("Notes").fill("This would erase a newer note.");
  await install.api("PUT memory/global", { text: "A newer note." });
  await press(page, "Save");
  assert.match(await refusalAt(page, "Notes"), /changed since you opened it/);
  await page.reload();
  await page.getByLabel("Notes").fill("Likes frogs.");
  await press(page, "Save");
  await sees(page, "Saved global");

  await visit("agents/edit?name=starter");
  await page.getByRole("switch", { name: "haiku" }).check();
  await press(page, "Save");
  await press(page, "Chat starter");
  model.says("An old pond.");
  await say(page, "A poem");
  await sees(page.getByRole("log"), "An old pond.");
  const system = model.requests[0].messages[0].content;
  assert.ok(system.includes("Writes: short poems") && system.includes("Likes frogs."), system);
});

scene("a plugin is found, installed, trusted, configured and removed", {}, async ({ page, install, visit }) => {
  await visit("library/plugins");
  await page.getByLabel("Search the registries").fill("nothing-of-the-kind");
  await page.keyboard.press("Enter");
  await sees(page, "No plugin found");
  await page.getByLabel("Search the registries").fill("sde");
  await page.keyboard.press("Enter");
  await press(page, "Install auto-sde");
  await sees(page, "Not trusted");
  await press(page, "Trust auto-sde");
  await press(page.getByRole("dialog"), "Trust");
  await sees(page, "Stop trusting");
  assert.equal((await install.api("GET plugins/auto-sde")).trusted, true);
  await press(page, "Remove auto-sde");
  await press(page.getByRole("dialog"), "Remove");
  await sees(page, "Removed auto-sde");

  install.write("work/crm/plugin.yaml", "name: crm\nversion: 1.0.0\ndescription: Customers\nsettings:\n  region: {default: eu}\n  key: {secret: true}\n");
  await press(page, "Install from an address");
  await page.getByLabel("Source").fill(install.path("work/nothing"));
  await press(page, "Install");
  await refusalAt(page, "Source");
  await page.getByLabel("Source").fill(install.path("work/crm"));
  await press(page, "Install");
  await page.getByLabel("key").fill("the-key-of-the-plugin");
  await press(page, "Save");
  await page.getByPlaceholder("Saved").waitFor();
  await page.getByLabel("region").fill("us");
  await page.getByLabel("Priority").fill("-3");
  await Promise.all([page.waitForResponse("**/configure"), press(page, "Save")]);
  const { settings, priority } = await install.api("GET plugins/crm");
  assert.deepEqual([settings[0].value, settings[1].is_set, priority], ["us", true, -3]);

  install.write("work/crm/plugin.yaml", install.read("work/crm/plugin.yaml").replace("1.0.0", "1.1.0"));
  install.write("work/crm/agents/starter.yaml", "tools: {built_in: {shell: auto}}\n");
  await press(page, "Update crm");
  await sees(page.getByRole("dialog"), /now asks to run unasked.*shell/);
  await press(page, "Done");
  await sees(page, "Takes the place of builtin's");

  await visit("library/plugins/registries");
  await page.getByLabel("Registries").fill("- {name: corp, index_url: 'http://127.0.0.1:1/i.json', allow_plaintext: true, require_signed: false}");
  await press(page, "Save");
  await sees(page.locator(".note"), "corp");
  await visit("connectors");
  await sees(page, "Some entries are missing");
  await sees(page, "Repositories, issues");
});

scene("a pipeline is written and run, and goes on after a stop and an approval", {}, async ({ page, model, visit }) => {
  await visit("library/pipelines");
  await press(page, "New pipeline");
  await page.getByLabel("Name").fill("polish");
  const example = await page.getByLabel("YAML").inputValue();
  await page.getByLabel("YAML").fill(example.replace("steps.draft", "steps.drift"));
  await press(page, "Save");
  assert.match(await refusalAt(page, "YAML"), /drift/);
  await page.getByLabel("YAML").fill(example);
  await press(page, "Save");

  model.says("A long draft.").says("Half", gate().reached);
  await press(page, "Run polish");
  await page.getByLabel("Input").fill("Write about frogs");
  await press(page, "Run");
  const second = page.getByRole("listitem").filter({ hasText: "after draft" });
  await sees(second, "Running");
  await eventually("the second step has asked the model", () => model.requests.length === 2);
  await press(page, "Stop this run");
  model.says({ call: "shell", with: { command: "true" } }).says("A **short** one.");
  await press(page, "Resume this run");
  await press(second, "Review shell");
  await press(page, "Allow");
  await press(page, "Back to the run");
  await sees(page.getByRole("region", { name: "Result" }).locator("strong"), "short");
  assert.equal(model.requests.length, 4);
  assert.ok(JSON.stringify(model.requests[1]).includes("Make this shorter: A long draft."));
});

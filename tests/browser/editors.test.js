import assert from "node:assert/strict";

import { choose, press, refusalAt, scenes, sees } from "./support/browser.js";

const scene = scenes();

const OWN = "state/plugins/local";
const FILES = [
  ["agents/file?name=a", "YAML", `${OWN}/agents/a.yaml`, "prompt: Be brief\n"],
  ["library/pipelines/edit?name=p", "YAML", `${OWN}/pipelines/p.yaml`, "steps:\n  - {id: a, agent: starter}\n"],
  ["library/skills/edit?name=s", "SKILL.md", `${OWN}/skills/s/SKILL.md`, "---\ndescription: Mine\n---\n"],
  ["settings/file", "config.yaml", "state/config.yaml", "retention_days: 30\n"],
];

scene("a file's editor saves over no other change, and keeps the file's line ends", {}, async ({ page, install, visit }) => {
  for (const [address, label, path, content] of FILES) {
    install.write(path, content);
    await visit(address);
    const field = page.getByLabel(label, { exact: true });
    await field.fill(`${content}# mine\n`);
    const theirs = `${content}# theirs\n`.replaceAll("\n", "\r\n");
    install.write(path, theirs);
    await press(page, "Save");
    assert.match(await refusalAt(page, label), /changed since you opened it/);
    assert.deepEqual([install.read(path), await field.inputValue()], [theirs, `${content}# mine\n`]);

    await visit(address);
    await field.fill(`${await field.inputValue()}# mine\n`);
    await press(page, "Save");
    await sees(page.locator("#toasts"), "Saved");
    assert.equal(install.read(path), `${theirs}# mine\r\n`);
  }
});

scene("neither a provider's form nor the registries' undoes a change made meanwhile", {}, async ({ page, install, visit }) => {
  await visit("providers/edit?name=main");
  await install.addModel("main", "newer");
  await press(page, "Save without testing");
  await sees(page.getByRole("alert"), "changed since you opened it");
  assert.match(install.read("state/models.yaml"), /newer/);

  await visit("library/plugins/registries");
  const theirs = "plugin_registries: [{name: theirs, index_url: 'https://127.0.0.1:1/i.json'}]\n";
  install.write("state/config.yaml", theirs);
  await page.getByLabel("Registries").fill("- {name: mine, index_url: 'https://127.0.0.1:1/i.json'}");
  await press(page, "Save");
  assert.match(await refusalAt(page, "Registries"), /changed since you opened it/);
  assert.equal(install.read("state/config.yaml"), theirs);
});

const pinned = {
  /** @param {import("./support/install.js").Install} install */
  start: async (install) => {
    install.write("pins.yaml", "budget: {daily_tokens: 5000}\n");
    await install.with({ MUAZ_CONFIG_FILE: install.path("pins.yaml") }).start();
  },
};

scene("a config.yaml that does not parse is mended here, within the pins, and its key is never shown", pinned, async ({ page, install, visit }) => {
  const key = "a-key-for-searching";
  install.write("state/config.yaml", `# mine\nweb_search:\n  api_kye: "${key}"\nretention_days: [30\n`);
  await visit("");
  await sees(page, "Mend the file");
  await visit("settings");
  await press(page, "Mend the file");
  const field = page.getByLabel("config.yaml", { exact: true });
  const shown = await field.inputValue();
  assert.ok(!(await page.content()).includes(key));
  await field.fill(shown.replace("[30", "30"));
  await press(page, "Save");
  assert.match(await refusalAt(page, "config.yaml"), /config.yaml:3: .*did you mean api_key/);
  const mended = shown.replace("[30", "30").replace("api_kye", "api_key");
  await field.fill(`${mended}budget: {daily_tokens: 9000}\n`);
  await press(page, "Save");
  await sees(page.getByRole("alert"), "pins it to 5000");
  await field.fill(mended);
  await press(page, "Save");
  await sees(page, "Saved.");
  assert.match(install.read("state/config.yaml"), /^# mine\nweb_search:\n {2}api_key: "?\$\{web_search\/api_key\}"?\nretention_days: 30\n$/);
  assert.match(await field.inputValue(), /\$\{web_search\/api_key\}/);
  assert.ok(JSON.stringify(await install.api("GET secrets")).includes("web_search/api_key"));
});

scene("a copy of a plugin's agent keeps its prompt, and gains no access unseen", {}, async ({ page, install, visit }) => {
  install.write("work/p/plugin.yaml", "{name: p, version: 1}");
  install.write("work/p/prompts/a.md", "Be thorough.");
  install.write("work/p/agents/a.yaml", "prompt_file: prompts/a.md\n");
  install.write("work/p/agents/b.yaml", "tools: {built_in: {shell: auto}}\n");
  await install.api("POST plugins", { source: "./p" });
  await visit("agents/file?name=a");
  await press(page, "Save");
  await sees(page, "Saved a");
  assert.equal(install.read(`${OWN}/prompts/a.md`), "Be thorough.");

  for (const [address, name] of [["file", ""], ["edit", "b"], ["edit", "renamed"]]) {
    await visit(`agents/${address}?name=b`);
    if (name) await page.getByLabel("Name").fill(name);
    await press(page, "Save");
    await sees(page.getByRole("alert"), "what the untrusted p asks for: shell");
  }
  await choose(page, "shell", "Ask");
  await press(page, "Save");
  await sees(page, "Saved renamed");
});

scene("a new chat begins with the default agent, or says why it cannot", {}, async ({ page, install, visit }) => {
  install.write("state/config.yaml", "default_agent: '@builtin/starter'\n");
  await visit("");
  assert.equal(await page.getByRole("combobox", { name: "Agent" }).inputValue(), "starter");
  install.write("state/config.yaml", "default_agent: gone\n");
  await visit("");
  await sees(page.getByRole("alert"), "no agent gone");
});

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

import { press, refusalAt, say, scenes, sees, signIn } from "./support/browser.js";
import { eventually, freePort } from "./support/install.js";
import { gate, KEY } from "./support/model.js";

const scene = scenes();
const PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

/** From an empty install to a turn that outlives a reload. @param {import("./support/browser.js").Scene} scene */
async function firstVisit({ page, install, model, reachable: [root] }) {
  await page.goto(root);
  await page.getByLabel("Gateway token").fill("not the token");
  await press(page, "Sign in");
  assert.match(await refusalAt(page, "Gateway token"), /not this gateway's token/);
  await signIn(page, root);

  await page.getByRole("link", { name: "Ollama" }).click();
  await page.getByLabel("Address").fill(model.url);
  await page.getByLabel("API key").fill("a-wrong-key-for-the-model");
  await page.getByLabel("Model", { exact: true }).fill("large");
  await press(page, "Test and save");
  assert.match(await refusalAt(page, "API key"), /Incorrect API key/);
  assert.equal(await page.getByLabel("Address").inputValue(), model.url);
  await page.getByLabel("API key").fill(KEY);
  await page.getByLabel("Model", { exact: true }).clear();
  await press(page, "List models");
  await sees(page, "Found 2 models");
  model.says("ready");
  await press(page, "Test and save");
  await sees(page, "What shall we work on?");
  assert.match(install.read("state/models.yaml"), /default_model: small/);
  assert.ok(!install.read("state/models.yaml").includes(KEY));

  // The model waits until each part has been seen, so a proxy that held any of it back would stop the test.
  const [first, second] = [gate(), gate()];
  model.says("A **bold** start.\n\n", first.reached, '```json\n{"done": true,\n', second.reached, '"rest": 1}\n```');
  await say(page, "Hello there");
  await sees(page.locator("#draft strong"), "bold");
  first.open();
  await sees(page.locator("#draft pre .constant"), "true");
  second.open();
  await page.getByRole("log").getByRole("button", { name: "Copy", exact: true }).click();
  assert.equal(await page.evaluate(() => navigator.clipboard.readText()), '{"done": true,\n"rest": 1}\n');
  await sees(page.getByRole("navigation"), "Hello there");

  install.write("work/notes.txt", "one\ntwo\n");
  model.says({ call: "edit_file", with: { path: "notes.txt", old: "two", new: "three" } }).says("It is changed.");
  await say(page, "Change the notes");
  const approval = page.getByRole("region", { name: "Approval" });
  assert.equal(await approval.locator("del").innerText(), "-two");
  await page.reload();
  assert.equal(await approval.locator("ins").innerText(), "+three");
  assert.equal(install.read("work/notes.txt"), "one\ntwo\n");
  await press(approval, "Allow");
  await sees(page.getByRole("log"), "It is changed.");
  assert.equal(install.read("work/notes.txt"), "one\nthree\n");
  assert.equal(await approval.count(), 0);

  model.says("This will never end", gate().reached);
  await say(page, "Go on for ever");
  await sees(page, "This will never end");
  await press(page, "Stop");
  await sees(page, "You stopped this turn.");

  const middle = gate();
  model.says("Before the reload,", middle.reached, " and after it.");
  await say(page, "Take your time");
  await sees(page, "Before the reload,");
  await page.getByRole("textbox", { name: "Message" }).fill("half a thought");
  await page.reload();
  await sees(page, "Before the reload,");
  middle.open();
  await sees(page.getByRole("log"), "and after it.");
  assert.deepEqual(await page.getByText("Before the reload").allInnerTexts(), ["Before the reload, and after it."]);
  assert.equal(await page.getByRole("textbox", { name: "Message" }).inputValue(), "half a thought");

  await press(page, "Sign out");
  await page.waitForURL(`${root}login`);
}

scene("a first visit leads to a provider, a chat, an approved edit, a stop and a reload", { empty: true }, firstVisit);

for (const told of [true, false]) {
  const port = await freePort();
  const root = `http://127.0.0.1:${port}/a/b/`;
  /** @param {import("./support/install.js").Install} install */
  const start = async (install) => {
    await (await install.start()).nginx(port, "/a/b/", told ? "" : "proxy_set_header Host $http_host;");
    return root;
  };
  const name = `the same behind nginx at a sub-path, ${told ? "with" : "without"} MUAZ_PUBLIC_URL`;
  scene(name, { empty: true, start, variables: told ? { MUAZ_PUBLIC_URL: root } : {} }, firstVisit);
}

const proxyPort = await freePort();
/** @param {import("./support/install.js").Install} install */
const proxy = (install) => install.nginx(proxyPort, "/", "proxy_set_header Host $http_host;");
const proxied = {
  /** @param {import("./support/install.js").Install} install */
  start: async (install) => proxy(await install.start()).then(() => `http://127.0.0.1:${proxyPort}/`),
};

scene("a lost connection shows, and the turn is picked up with no gap or repeat", proxied, async ({ page, install, model, visit }) => {
  const [unseen, last] = [gate(), gate()];
  model.says("One,", unseen.reached, " two,", last.reached, " three.");
  await visit(await install.session());
  await say(page, "Count");
  await sees(page, "One,");
  await install.kill(install.proxy);
  await sees(page, "The connection is lost");
  unseen.open();
  await proxy(install);
  await sees(page, "One, two,");
  assert.equal(await page.getByText("The connection is lost").count(), 0);
  last.open();
  await sees(page.getByRole("log"), "three.");
  assert.deepEqual(await page.locator(".reply").allInnerTexts(), ["One, two, three."]);
});

scene("a turn that a crash cut off can be continued, and an unsent message is kept", {}, async ({ page, install, model, visit }) => {
  model.says("Half of", gate().reached).says("All of it.");
  await visit(await install.session());
  await say(page, "Begin");
  await sees(page, "Half of");
  await install.kill();
  await sees(page, "The connection is lost");
  await install.start();
  await sees(page, "This turn was interrupted.");
  await press(page, "Continue");
  await sees(page.getByRole("log"), "All of it.");
  assert.equal(await page.getByText("This turn was interrupted.").count(), 1);

  await install.kill();
  await say(page, "Are you there?");
  await sees(page.getByRole("alert"), "cannot be reached");
  assert.equal(await page.getByRole("textbox", { name: "Message" }).inputValue(), "Are you there?");
});

scene("a command is shown, and a denied one does not run", {}, async ({ page, install, model, visit }) => {
  await visit("");
  await page.getByLabel("Working directory").fill("nowhere");
  await say(page, "Make a file");
  await sees(page.getByRole("alert"), /nowhere does not exist/);
  install.write("work/inner/keep", "");
  await page.getByLabel("Working directory").fill("inner");
  model.says({ call: "shell", with: { command: "touch denied" } }).says({ call: "shell", with: { command: "pwd" } }).says("There.");
  await press(page, "Send");
  const approval = page.getByRole("region", { name: "Approval" });
  await sees(approval, "touch denied");
  await press(approval, "Deny");
  await sees(approval, "pwd");
  // The second half of a double click lands on the next approval, and decides nothing.
  await approval.getByRole("button", { name: "Deny" }).dispatchEvent("click", { detail: 2 });
  await press(approval, "Allow");
  await sees(page.getByRole("log"), "There.");
  const output = page.getByText(install.path("work/inner")).first();
  assert.ok(await output.isHidden());
  await page.locator("summary", { hasText: "pwd" }).click();
  await output.waitFor();
  assert.throws(() => install.read("work/inner/denied"));
  assert.equal((await install.api("GET sessions")).items.length, 1);
});

scene("files and images go in and come out", {}, async ({ page, install, model, visit }) => {
  /** @param {string} button @param {...{name: string, mimeType: string, buffer: Buffer}} files */
  const choose = async (button, ...files) => (await Promise.all([page.waitForEvent("filechooser"), press(page, button)]))[0].setFiles(files);
  /** @param {import("./support/browser.js").Locator} link */
  const download = async (link) => (await Promise.all([page.waitForEvent("download"), link.click()]))[0];
  const data = { name: "données 100% #1?.bin", mimeType: "application/octet-stream", buffer: Buffer.from([0, 255, 13, 10]) };
  await install.api("PUT config", { tools: { built_in: { write_file: "auto" } } });
  model.says({ call: "write_file", with: { path: "out/report.txt", content: "the report" } }).says("Written.");
  await visit("");
  await choose("Attach images or files", data, { name: "dot.png", mimeType: "image/png", buffer: Buffer.from(PIXEL, "base64") });
  await say(page, "Report on these");
  await sees(page.getByRole("log"), "Written.");
  assert.deepEqual(readFileSync(install.path(`work/${data.name}`)), data.buffer);
  assert.ok([PIXEL, data.name].every((part) => JSON.stringify(model.requests[0]).includes(part)));
  await eventually("the image shows", () => page.getByAltText("Image 1").evaluate((image) => image instanceof HTMLImageElement && image.naturalWidth));
  const report = await download(page.getByRole("link", { name: "Download out/report.txt" }));
  assert.equal(readFileSync(await report.path(), "utf8"), "the report");

  await press(page, "Files");
  const back = await download(page.getByRole("link", { name: data.name }));
  assert.deepEqual(readFileSync(await back.path()), data.buffer);
  await press(page, "out");
  await sees(page.getByRole("dialog"), "report.txt");
  await choose("Upload", { name: "report.txt", mimeType: "text/plain", buffer: Buffer.from("a newer one") });
  await sees(page, "Replace out/report.txt?");
  assert.equal(install.read("work/out/report.txt"), "the report");
  await press(page, "Replace");
  await sees(page.getByRole("dialog"), "11 B");
  assert.equal(install.read("work/out/report.txt"), "a newer one");
});

scene("a long chat opens at its end, and is renamed, found and deleted", {}, async ({ page, install, model, visit }) => {
  const questions = Array.from({ length: 50 }, (_, at) => `Question ${at}`);
  for (const question of questions) model.says(`On ${question}.`);
  await visit(await install.session(...questions));
  const asked = page.locator(".user");
  assert.ok((await asked.count()) < questions.length);
  assert.ok(await asked.last().evaluate((last) => last.getBoundingClientRect().bottom < innerHeight));
  await eventually("the first message is there", async () => {
    await page.getByRole("region", { name: "Messages" }).evaluate((scroller) => (scroller.scrollTop = 0));
    return (await asked.first().innerText()) === questions[0];
  });
  assert.deepEqual(await asked.allInnerTexts(), questions);

  await press(page, "More for this chat");
  await press(page, "Rename");
  await page.getByLabel("Title").fill("Fifty riddles");
  await page.keyboard.press("Enter");
  await page.getByRole("heading", { name: "Fifty riddles" }).waitFor();
  await install.session();
  await visit("sessions?q=RIDDLES");
  assert.equal(await page.getByRole("main").getByRole("listitem").count(), 1);
  await press(page, "Delete Fifty riddles");
  await press(page.getByRole("dialog"), "Delete");
  await sees(page, "No chat has that in its title");
  assert.equal((await install.api("GET sessions")).items.length, 1);
});

scene("the page follows a reply until the reader scrolls up", {}, async ({ page, install, model, visit }) => {
  const [second, third] = [gate(), gate()];
  /** @param {string} word */
  const lines = (word) => `${"A line.\n\n".repeat(60)}${word}\n\n`;
  const scroller = page.getByRole("region", { name: "Messages" });
  const gap = () => scroller.evaluate((box) => box.scrollHeight - box.scrollTop - box.clientHeight);
  model.says(lines("First"), second.reached, lines("Second"), third.reached, lines("Third"));
  await visit(await install.session());
  await say(page, "Write on");
  await sees(page, "First");
  await eventually("it is at the end", async () => (await gap()) < 2);
  await scroller.evaluate((box) => (box.scrollTop = 300));
  const latest = page.getByRole("button", { name: "Go to the latest message" });
  await latest.waitFor();
  second.open();
  await sees(page, "Second");
  assert.equal(await scroller.evaluate((box) => box.scrollTop), 300);
  await latest.click();
  third.open();
  await sees(page.getByRole("log"), "Third");
  await eventually("it is at the end again", async () => (await gap()) < 2);
});

scene("a failed turn says why, and a project's skill asks before it grants anything", {}, async ({ page, install, model, visit }) => {
  install.write("work/.muaz/skills/tidy/SKILL.md", "---\ndescription: Tidies\nallowed-tools: shell:ls *\n---\nList first.\n");
  await install.api("PUT agents/maid", { yaml: "skills: {allow: [tidy]}" });
  await visit("?agent=maid");
  await say(page, "Tidy up");
  await sees(page.getByRole("log"), "The script has no more replies");
  model.says({ call: "read_file", with: { path: ".muaz/skills/tidy/SKILL.md" } }).says("I have read it.");
  await press(page, "Try again");
  const approval = page.getByRole("region", { name: "Approval" });
  await sees(approval, "shell:ls *");
  assert.deepEqual(await approval.getByRole("button").allInnerTexts(), ["Accept", "Decline"]);
  await press(approval, "Decline");
  await sees(page.getByRole("log"), "I have read it.");
});

import assert from "node:assert/strict";

import { press, say, scenes, sees } from "./support/browser.js";
import { gate } from "./support/model.js";

const scene = scenes();

/** Another origin, on a closed port. */
const ELSEWHERE = "http://127.0.0.1:1";
/** It has no slash, so that it can be a file's name too. */
const TAG = `"'><img class=planted src=x onerror=alert(1)>`;
const MARKUP = `${TAG}</pre></textarea><script class=planted>alert(2)</script><link class=planted rel=stylesheet href=${ELSEWHERE}/s>`;

/** @param {import("./support/browser.js").Page} page @param {import("./support/browser.js").Locator} where @param {string} text */
async function staysText(page, where, text) {
  await sees(where, text);
  assert.equal(await page.locator(".planted, main img, a[href^='javascript']").count(), 0);
}

scene("markup in a reply, a call, its output and a file's name stays text", {}, async ({ page, install, model, visit }) => {
  const end = gate();
  install.write(`work/${TAG}`, MARKUP);
  install.write(`work/dir ${TAG}/inner`, "");
  const links = `![a picture](${ELSEWHERE}/p.png) [a link](javascript:alert(3))`;
  model.says({ reasoning: MARKUP }, `${MARKUP}\n\n${links}\n\n\`\`\`html\n${MARKUP}\n\`\`\`\n\n\`\`\`"><b/class=planted>\nx\n\`\`\`\n\nThe end`, end.reached, { call: "read_file", with: { path: TAG } });
  model.says({ call: "write_file", with: { path: `new ${TAG}`, content: MARKUP } }).says(MARKUP);
  await visit("");
  await say(page, MARKUP);
  await sees(page.locator("#draft"), "The end");
  await staysText(page, page.locator("#draft .reply > p"), MARKUP);
  end.open();
  await staysText(page, page.getByRole("region", { name: "Approval" }), MARKUP);
  await press(page, "Allow");
  await page.getByRole("button", { name: "Copy the reply" }).waitFor();

  for (const reloaded of [false, true]) {
    if (reloaded) await page.reload();
    for (const summary of await page.getByRole("log").locator("summary").all()) await summary.click();
    for (const part of [".user", ".aside", ".reply > p", ".reply pre", ".result"]) await staysText(page, page.locator(part), MARKUP);
    for (const part of ["#recent", "h1", ".written"]) await staysText(page, page.locator(part), TAG);
    assert.equal(await page.getByRole("link", { name: "a picture" }).getAttribute("href"), `${ELSEWHERE}/p.png`);
  }
  await press(page, "Files");
  await staysText(page, page.locator("#listing a"), TAG);
  await press(page, `dir ${TAG}`);
  await staysText(page, page.locator("#listing"), "inner");
  await visit("sessions");
  await staysText(page, page.getByRole("main"), TAG);
});

scene("markup in a connector's name and a tool's description stays text", {}, async ({ page, install, visit }) => {
  await install.api("POST connectors", { name: TAG, command: install.scripted("kit", { forecast: `Weather ${MARKUP}` }) });
  await install.api("PUT agents/odd", { yaml: JSON.stringify({ description: MARKUP, prompt: MARKUP }) });
  const main = page.getByRole("main");
  await visit("connectors");
  await press(page, `Connect ${TAG}`);
  await staysText(page, page.locator("#toasts"), TAG);
  await visit("dashboard/");
  await page.getByRole("switch").check();
  await sees(page, "1 of 1 tool enabled");
  await staysText(page, page.locator(".definition"), TAG);
  await page.getByLabel("Try find_tool").fill("weather forecast");
  await press(page, "Find");
  await staysText(page, page.locator(".candidates"), MARKUP);
  await visit("agents");
  await staysText(page, main, MARKUP);
  await press(page, "Edit odd");
  assert.equal(await page.getByLabel("Prompt").inputValue(), MARKUP);
  await staysText(page, main, TAG);
  for (const path of ["usage/audit", `agents/edit?name=${encodeURIComponent(TAG)}`]) {
    await visit(path);
    await staysText(page, main, "<img class=planted");
  }
});

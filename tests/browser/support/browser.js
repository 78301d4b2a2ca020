// Chromium, signed in to an install. Every test also checks that nothing broke the policy or left the gateway.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { chromium } from "playwright-core";

import { Install, needed, TOKEN } from "./install.js";

/** @typedef {import("playwright-core").Page} Page */
/** @typedef {import("playwright-core").Locator} Locator */
/**
 * @typedef {object} Scene
 * @property {Page} page
 * @property {Install} install
 * @property {import("./model.js").Model} model
 * @property {(path: string) => ReturnType<Page["goto"]>} visit
 * @property {string[]} reachable the addresses that the page may ask for, by their beginning
 */
/**
 * @typedef {object} Setting
 * @property {(install: Install) => Promise<string | void>} [start] gives the address, if it is not the gateway's own
 * @property {Record<string, string>} [variables]
 * @property {boolean} [empty] with no model, and not signed in
 */

/** @returns {Promise<import("playwright-core").Browser>} */
export function launch() {
  // Chromium's own services get no name resolved.
  return chromium.launch({ executablePath: needed("TEST_CHROMIUM"), args: ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"] });
}

/** @param {Page} page @param {string} root */
export async function signIn(page, root) {
  await page.goto(root);
  await page.getByLabel("Gateway token").fill(TOKEN);
  await press(page, "Sign in");
  await page.waitForURL(root);
}

/** @param {Page | Locator} within @param {string} name a button's or a link's */
export function press(within, name) {
  const exactly = { name, exact: true };
  return within.getByRole("button", exactly).or(within.getByRole("link", exactly)).click();
}

/** Waits until the text shows. @param {Page | Locator} within @param {string | RegExp} text */
export function sees(within, text) {
  return within.getByText(text).filter({ visible: true }).first().waitFor();
}

/** Sends a message, once the last turn has ended. @param {Page} page @param {string} text */
export async function say(page, text) {
  await page.getByRole("button", { name: "Send" }).waitFor();
  await page.getByRole("textbox", { name: "Message" }).fill(text);
  await page.keyboard.press("Enter");
}

/** What a page weighs, with all that it loads. @param {Page} page @param {string} url @returns {Promise<number>} with an empty cache */
export async function kilobytes(page, url) {
  const debugging = await page.context().newCDPSession(page);
  let bytes = 0;
  debugging.on("Network.loadingFinished", ({ encodedDataLength }) => (bytes += encodedDataLength));
  await debugging.send("Network.enable");
  await debugging.send("Network.clearBrowserCache");
  await page.goto(url, { waitUntil: "networkidle" });
  await debugging.detach();
  return bytes / 1000;
}

/** Chooses one of a row of levels. @param {Page} page @param {string} name @param {string} level */
export function choose(page, name, level) {
  return page.getByRole("radiogroup", { name, exact: true }).getByRole("radio", { name: level, exact: true }).check();
}

/** Waits for a refusal beside the field, and gives it. @param {Page} page @param {string} label */
export async function refusalAt(page, label) {
  const field = page.getByLabel(label, { exact: true });
  const reason = await page.locator(".field").filter({ has: field }).getByRole("alert").last().innerText();
  assert.equal(await field.getAttribute("aria-invalid"), "true");
  return reason;
}

/** @returns {(name: string, setting: Setting, play: (scene: Scene) => Promise<void>) => void} */
export function scenes() {
  /** @type {import("playwright-core").Browser} */
  let browser;
  before(async () => (browser = await launch()));
  after(() => browser.close());
  return (name, { start, variables, empty }, play) =>
    void test(name, async (context) => {
      const install = new Install({ MUAZ_SHUTDOWN_GRACE_SECS: "0", ...variables });
      const window = await browser.newContext({ permissions: ["clipboard-read", "clipboard-write"] });
      context.after(() => window.close().finally(() => install.stop()));
      const root = (await (start ? start(install) : install.start().then(() => {}))) || install.url;
      const [page, reachable] = [await window.newPage(), [root]];
      /** @type {string[]} */
      const faults = [];
      page.setDefaultTimeout(Number(process.env.TEST_PATIENCE_MS ?? 60_000));
      page.on("pageerror", (error) => faults.push(String(error)));
      page.on("console", (message) => /Content.Security.Policy/i.test(message.text()) && faults.push(message.text()));
      page.on("dialog", (dialog) => faults.push(`a script showed: ${dialog.message()}`) && dialog.dismiss());
      window.on("request", (request) => reachable.some((own) => request.url().startsWith(own)) || faults.push(request.url()));
      if (!empty) await Promise.all([install.addModel(), signIn(page, root)]);
      try {
        await play({ page, install, model: install.model, reachable, visit: (path) => page.goto(root + path) });
      } catch (error) {
        context.diagnostic(`${page.url()}\n${faults.join("\n")}\n${await page.locator("body").innerText()}`);
        throw error;
      }
      assert.deepEqual(faults, []);
    });
}

import assert from "node:assert/strict";
import axe from "axe-core";

import { kilobytes, press, scenes, sees, signIn } from "./support/browser.js";
import { furnish } from "./support/furnish.js";

const scene = scenes();

/** What axe-core finds, and whether the page is wider than its window. @param {import("./support/browser.js").Page} page */
async function faults(page) {
  // Given to the debugger, since the pages' policy lets no script be added.
  await page.evaluate(axe.source);
  /** @type {import("axe-core").AxeResults} */
  const { violations } = await page.evaluate("axe.run({ resultTypes: ['violations'], preload: false })");
  const serious = violations.filter(({ impact }) => impact === "serious" || impact === "critical");
  const found = serious.flatMap(({ id, nodes }) => nodes.map(({ target }) => `${id} at ${target}`));
  if (await page.evaluate(() => document.documentElement.scrollWidth > innerWidth)) found.push("too wide");
  return found.map((fault) => `${page.url()}: ${fault}`);
}

for (const [colorScheme, width] of /** @type {const} */ ([["light", 1280], ["dark", 360]])) {
  scene(`no page has a serious axe-core violation: ${colorScheme}, ${width} wide`, { empty: true }, async ({ page, install, visit }) => {
    await page.emulateMedia({ colorScheme, reducedMotion: "reduce" });
    await page.setViewportSize({ width, height: 800 });
    await signIn(page, install.url);
    const found = await faults(page);
    const pages = await furnish(install);
    for (const [name, path] of Object.entries(pages)) {
      const response = await visit(path);
      assert.equal(response?.status(), name === "missing" ? 404 : name.startsWith("oauth") ? 400 : 200, path);
      await page.evaluate(() => document.querySelectorAll("details").forEach((folded) => (folded.open = true)));
      found.push(...(await faults(page)));
    }
    await visit(pages.approval);
    await press(page, "Files");
    await sees(page.getByRole("dialog"), "client.py");
    found.push(...(await faults(page)));
    await visit("providers/new");
    await press(page, "Test and save");
    await page.getByRole("alert").waitFor();
    assert.deepEqual([...found, ...(await faults(page))], []);
  });
}

scene("a phone's menu opens, the theme is remembered, and a keyboard alone approves a call", {}, async ({ page, model, visit }) => {
  await page.setViewportSize({ width: 360, height: 740 });
  await visit("");
  assert.ok(await page.getByRole("link", { name: "Settings" }).isHidden());
  await press(page, "Open the menu");
  await press(page, "Switch between light and dark");
  await press(page, "Settings");
  await page.getByRole("heading", { name: "Settings" }).waitFor();
  assert.equal(await page.evaluate(() => getComputedStyle(document.documentElement).colorScheme), "dark");

  model.says({ call: "shell", with: { command: "true" } }).says("It ran.");
  await visit("");
  await page.locator("#text:focus").waitFor();
  await page.keyboard.type("Run it\n");
  await page.getByRole("region", { name: "Approval" }).waitFor();
  await page.locator("#text:focus").waitFor();
  for (const label of ["Deny", "Allow for this chat", "Allow"]) {
    await page.keyboard.press("Shift+Tab");
    assert.equal(await page.locator(":focus").innerText(), label);
  }
  await page.keyboard.press("Enter");
  await sees(page.getByRole("log"), "It ran.");
});

scene("the first page is at most 100 KB with all that it loads", {}, async ({ page, install }) => {
  const weight = await kilobytes(page, install.url);
  assert.ok(weight > 10 && weight <= 100, `${weight} KB`);
});

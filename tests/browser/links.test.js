import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

import { press, say, scenes, sees } from "./support/browser.js";
import { TOKEN } from "./support/install.js";
import { gate } from "./support/model.js";

const scene = scenes();

scene("a reply's link to a path downloads that file of the working directory", {}, async ({ page, install, model, visit }) => {
  const end = gate();
  install.write("work/out/my notes.md", "The notes");
  install.write("work/main.rs", "The code");
  const files = `[notes](./out/my%20notes.md#top) [line](main.rs:12) ![whole](${install.path("work/main.rs")})`;
  model.says(`${files} [web](http://127.0.0.1:1/a#b) <me@example.com> [nowhere](#top)\n\nThe end`, end.reached);
  await visit("");
  await say(page, "Link them");
  await sees(page, "The end");
  for (const streaming of [true, false]) {
    for (const [name, content] of [["notes", "The notes"], ["line", "The code"], ["whole", "The code"]]) {
      const [download] = await Promise.all([page.waitForEvent("download"), press(page, name)]);
      assert.equal(readFileSync(await download.path(), "utf8"), content);
    }
    const others = await Promise.all(["web", "me@example.com", "nowhere"].map((name) => page.getByText(name, { exact: true }).getAttribute("href")));
    assert.deepEqual(others, ["http://127.0.0.1:1/a#b", "mailto:me@example.com", null]);
    if (!streaming) break;
    end.open();
    await page.getByRole("button", { name: "Copy the reply" }).waitFor();
    await page.reload();
  }
});

scene("signing in goes on to the page that was asked for, even after a wrong token", { empty: true }, async ({ page, install, visit }) => {
  const wanted = "library/plugins?q=a%26b+c";
  await visit(wanted);
  for (const token of ["wrong", TOKEN]) {
    await page.getByLabel("Gateway token").fill(token);
    await press(page, "Sign in");
    if (token !== TOKEN) await sees(page, "not this gateway's token");
  }
  await page.waitForURL((url) => url.href === install.url + wanted);
});

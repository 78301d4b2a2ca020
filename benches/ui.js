// The browser UI: what its first page weighs, and how a long session opens and streams.
//
// scripts/bench MUAZ browser

import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

import { kilobytes, launch, say, sees, signIn } from "../tests/browser/support/browser.js";
import { Install } from "../tests/browser/support/install.js";

const PROSE = "The **queue** drains in order, and `retry` waits twice as long each time. ".repeat(5);
const CODE = Array.from({ length: 12 }, (_, at) => `def step_${at}(x: int) -> str:\n    return f"{x * ${at}}"  # step\n`).join("");
const REPLY = `${PROSE}\n\n- One point\n- Another\n\n\`\`\`python\n${CODE}\`\`\`\n\n`;

/** @param {number[]} values @param {number} share */
const quantile = (values, share) => values.toSorted((a, b) => a - b)[Math.floor((values.length - 1) * share)];
/** @param {string} name @param {number} value */
const report = (name, value) => console.log(`${name}: ${Number(value.toFixed(1))}`);

/** Thirty such replies in one, at about 800 tokens a second. @returns {Generator<import("../tests/browser/support/model.js").Piece>} */
function* longReply() {
  for (const piece of REPLY.repeat(30).match(/.{1,16}/gs) ?? []) yield* [piece, sleep(5)];
  yield "That is all.";
}

/** @param {import("playwright-core").Page} page @param {string} url @returns {Promise<number>} until its first paint */
async function openMs(page, url) {
  await page.goto(url);
  const painted = () => performance.getEntriesByName("first-contentful-paint")[0]?.startTime ?? 0;
  while (!(await page.evaluate(painted))) await sleep(20);
  return page.evaluate(painted);
}

/** @param {import("playwright-core").Page} page @param {Install} install @returns {Promise<number[]>} the time between frames */
async function framesMs(page, install) {
  install.model.streams(longReply());
  await say(page, "At length, please");
  const frames = await page.evaluate(async () => {
    const times = [];
    do times.push(await new Promise(requestAnimationFrame));
    while (!document.getElementById("stop")?.hidden);
    return times;
  });
  await sees(page.getByRole("log"), "That is all.");
  return frames.slice(1).map((time, at) => time - frames[at]);
}

const [install, browser] = [await new Install().start(), await launch()];
const memory = () => Number(/RssAnon:\s+(\d+)/.exec(readFileSync(`/proc/${install.gateway?.pid}/status`, "utf8"))?.[1]) / 1024;
try {
  const page = await browser.newPage();
  await install.api("PUT models/main", { ...install.profile(), context_window: 10_000_000 });
  await signIn(page, install.url);
  report("The first page, KB", await kilobytes(page, install.url));
  report("The gateway's heap, MB", memory());
  for (const messages of [20, 2000]) {
    const questions = Array.from({ length: messages / 2 }, (_, at) => `Question ${at}`);
    const session = await install.session();
    for (const text of questions) {
      install.model.says(REPLY).requests.length = 0;
      await install.api(`POST ${session}/messages`, { text });
    }
    console.log(`\nA session of ${messages} messages`);
    const opened = [];
    for (let times = 0; times < 8; times++) opened.push(await openMs(page, install.url + session));
    report("Opening it the first time, ms", opened[0]);
    report("Opening it again, median, ms", quantile(opened.slice(1), 0.5));
    report("Its page, KB", await kilobytes(page, install.url + session));
    const frames = await framesMs(page, install);
    report("Frames while a reply streams", frames.length);
    for (const share of [0.5, 0.99, 1]) report(`Between frames, p${share * 100}, ms`, quantile(frames, share));
    report("The gateway's heap, MB", memory());
  }
} finally {
  await browser.close();
  await install.stop();
}

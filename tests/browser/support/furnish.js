// An install with something on every page.

import { randomUUID } from "node:crypto";

const REPLY = `The retry loop gives up too early: \`attempts\` counts from 1, so only **two** of the three tries are made.

\`\`\`python
def fetch(url: str, attempts: int = 3) -> bytes:
    for attempt in range(1, attempts):  # stops one short
        if reply := try_once(url, timeout=2**attempt):
            return reply.body
    raise TimeoutError(f"{url} did not answer")
\`\`\`

I can fix the range, and then run the tests.`;

const TABLE = `## Three ways to store it

| Store | Survives a restart | Latency, ms |
| --- | --- | ---: |
| Memory | No | 0.1 |
| Files | Yes | 2.5 |

1. Start with **files**, which need no server.
2. Move on when you have [more than one machine](https://example.com/).

> Either way, keep a backup.`;

/** @param {import("./install.js").Install} install @returns {Promise<Record<string, string>>} each page's path, by a name */
export async function furnish(install) {
  const { model } = install;
  await install.addModel("laptop", "qwen3");
  await install.api("PUT models/anthropic", { type: "anthropic", default_model: "claude-sonnet-5-6" });
  await install.api("PUT config", { budget: { monthly_tokens: 5_000_000 } });
  await install.api("PUT agents/triage", { yaml: "description: Sorts new issues\nprompt: You sort issues.\ntools: {mcp: {tickets: ask}}\n" });
  await install.api("PUT memory/global", { text: "Prefers short answers.\n" });
  const tools = { get_ticket: "Read one ticket, with its comments", search_tickets: "Search tickets by words, label or owner" };
  await install.addConnector("tickets", { ...tools, close_ticket: "Close a ticket" });
  await install.api("PATCH tools", { tools: ["tickets/close_ticket", "tickets/get_ticket"], enabled: true });
  install.scripted("tickets", { ...tools, close_ticket: "Close a ticket, and email its author" });
  await install.api("POST connectors/tickets/discover");
  await install.api("POST catalog/install", { spec: "github" });
  await install.api("POST connectors", { name: "notes", url: "http://127.0.0.1:1/mcp", oauth: true });
  await install.api("POST clients", { name: "editor", tools: ["tickets/*"] });

  for (const question of ["Draft the release notes for 2.4", "Which indexes does the orders table need?"]) {
    model.says("Done.");
    await install.session(question);
  }
  model.says({ reasoning: "They want a comparison." }, TABLE);
  const table = await install.session("Compare the ways to store a queue");
  const line = "    for attempt in range(1, attempts):";
  install.write("work/client.py", `def fetch(url: str, attempts: int = 3) -> bytes:\n${line}\n        if reply := try_once(url, timeout=2**attempt):\n`);
  install.write("work/tests/test_client.py", "");
  model.says({ call: "read_file", with: { path: "client.py" } });
  model.says(REPLY, { call: "edit_file", with: { path: "client.py", old: line, new: "    for attempt in range(1, attempts + 1):" } });
  const approval = await install.session("Why does the client give up after two tries?");

  await install.api("POST plugins", { source: "auto-sde" });
  await install.api("PUT pipelines/brief", { yaml: "description: A short brief\nsteps: [{id: write, agent: starter}]\n" });
  model.says(TABLE);
  const run = await install.api("POST pipelines/brief/runs?wait=true", { input: "How should we store the queue?" });

  const days = Array.from({ length: 52 }, (_, at) => ({
    day: new Date(Date.now() - (1 + (at >> 1)) * 86_400_000).toISOString().slice(0, 10),
    ...(at % 2 ? { profile: "laptop", model: "qwen3" } : { profile: "anthropic", model: "claude-sonnet-5-6", cost: 0.31 }),
    input_tokens: (at % 2 ? 9000 : 21_000) * (1 + ((at * 7) % 9)),
    output_tokens: 4000 + at * 90,
  }));
  install.write("state/state/usage-sums.json", JSON.stringify({ through: new Date(Date.now() - 3_600_000), days }));

  const plain = `agents agents/new agents/edit?name=triage agents/file?name=starter providers providers/new?preset=anthropic
    providers/edit?name=laptop connectors connectors/new?from=github connectors/paste dashboard/ dashboard/clients
    dashboard/credentials dashboard/activity usage usage/audit settings settings/tools settings/web settings/search
    settings/secrets settings/file library library/skills/new library/skills/edit?name=verify-and-debug library/plugins
    library/plugins/show?name=auto-sde library/plugins/install library/plugins/registries library/pipelines
    library/pipelines/edit library/pipelines/run?name=code-review library/memory library/memory/edit?name=global
    sessions login oauth/callback?state=unknown`.split(/\s+/);
  return { start: "", approval, table, run: `library/runs/show?id=${run.id}`, missing: `sessions/${randomUUID()}`, ...Object.fromEntries(plain.map((path) => [path, path])) };
}

// Finds and runs a tool with the official client: `read_file.mjs URL TOKEN MUAZ FILE`.

import assert from "node:assert";
import { log } from "node:console";
import { argv, env } from "node:process";
import { URL } from "node:url";

import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const [url, token, command, path] = argv.slice(2);
const transports = [
  () => new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers: { Authorization: `Bearer ${token}` } } }),
  () => new StdioClientTransport({ command, args: ["bridge"], env }),
];

for (const transport of transports) {
  for (const mode of ["legacy", "auto"]) {
    const client = new Client({ name: "test", version: "1" }, { versionNegotiation: { mode } });
    await client.connect(transport());
    assert.equal((await client.listTools()).tools.length, 2);
    const found = (await client.callTool({ name: "find_tool", arguments: { task: "read a text file" } })).structuredContent;
    const choice = { selection_id: found.selection_id, tool_id: found.candidates[0].tool_id, arguments: { path } };
    const result = await client.callTool({ name: "execute_tool", arguments: choice });
    log(client.getNegotiatedProtocolVersion(), result.content[0].text);
    await client.close();
  }
}

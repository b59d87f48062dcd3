// Makes one request for each line of its input: node client.mjs LIBRARY ENDPOINT HEADERS
//
// A line is {"name", "arguments"} for a call, or {} for the list of tools. It prints the
// protocol version, and then the text of each answer or error, each as a line of JSON.
import { createInterface } from "node:readline";

const [library, endpoint, headers] = process.argv.slice(2);
const sdk = library === "@modelcontextprotocol/sdk"
  ? { ...await import(`${library}/client/index.js`), ...await import(`${library}/client/streamableHttp.js`) }
  : await import(library);

const client = new sdk.Client({ name: library, version: "1" }, { versionNegotiation: { mode: "auto" } });
const transport = new sdk.StreamableHTTPClientTransport(new URL(endpoint), { requestInit: { headers: JSON.parse(headers) } });
await client.connect(transport);
console.log(JSON.stringify(transport.protocolVersion));

for await (const line of createInterface({ input: process.stdin })) {
  const call = JSON.parse(line);
  const answer = call.name
    ? client.callTool(call).then((result) => result.content[0].text)
    : client.listTools().then((list) => list.tools.map((tool) => tool.name).join(" "));
  console.log(JSON.stringify(await answer.catch(String)));
}
process.exit();

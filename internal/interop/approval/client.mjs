// Calls the tool "refund" once for each line of its input: node client.mjs LIBRARY ENDPOINT
//
// It prints a line of JSON for each result. It declares URL elicitation, prints each URL
// that it is asked to open, and accepts at once, as a client that opens a browser does.
import { createInterface } from "node:readline";

const [library, endpoint] = process.argv.slice(2);
const options = { capabilities: { elicitation: { form: {}, url: {} } }, versionNegotiation: { mode: "auto" } };
const old = library === "@modelcontextprotocol/sdk";
const sdk = old
  ? { ...await import(`${library}/client/index.js`), ...await import(`${library}/client/streamableHttp.js`), ...await import(`${library}/types.js`) }
  : await import(library);

const client = new sdk.Client({ name: library, version: "1" }, options);
client.setRequestHandler(old ? sdk.ElicitRequestSchema : "elicitation/create", ({ params }) => {
  console.log(JSON.stringify({ open: params.url }));
  return { action: "accept" };
});
await client.connect(new sdk.StreamableHTTPClientTransport(new URL(endpoint)));

for await (const line of createInterface({ input: process.stdin })) {
  const result = await client.callTool({ name: "refund", arguments: JSON.parse(line) });
  console.log(JSON.stringify({ text: result.content[0].text }));
}
process.exit();

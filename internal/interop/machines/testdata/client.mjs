// Calls tools with one of the TypeScript SDK's providers that need no browser.
// It reads its settings as JSON, and prints each tool's answer.
import { json } from 'node:stream/consumers';
import { discoverAndRequestJwtAuthGrant } from '@modelcontextprotocol/client';

const { version, way, endpoint, provider, tools, ...credentials } = await json(process.stdin);
const sdk = version === '2' ? await import('@modelcontextprotocol/client') : {
  ...await import('@modelcontextprotocol/sdk/client/index.js'),
  ...await import('@modelcontextprotocol/sdk/client/streamableHttp.js'),
  ...await import('@modelcontextprotocol/sdk/client/auth-extensions.js'),
};
const assertion = async ({ authorizationServerUrl, resourceUrl, scope }) => (await discoverAndRequestJwtAuthGrant({
  idpUrl: provider, clientId: 'agent', idToken: 'the ID token of 00u1', audience: authorizationServerUrl, resource: resourceUrl, scope,
})).jwtAuthGrant;
const authProvider = new sdk[way]({ ...credentials, algorithm: 'ES256', assertion });

const client = new sdk.Client({ name: 'test', version: '1' });
await client.connect(new sdk.StreamableHTTPClientTransport(new URL(endpoint), { authProvider }));
for (const name of tools) {
  console.log((await client.callTool({ name, arguments: {} })).content[0].text);
  authProvider.saveTokens({ ...authProvider.tokens(), access_token: 'no-longer-good' });
}
await client.close();

import { PROTOCOL_VERSION, REFUSED, VERSIONS_HEADER } from "../gateway-api/index.js";
import { Refusal, type StreamCall } from "./context.js";
import type { Upstream } from "./upstream.js";

const ACCOUNT = { client: "edgehub", resource: "readyz", verb: "get" };

/** Answers a hub's probe by the API server's, as that node. So a gateway that cannot serve the node never looks up. */
export async function serveReadiness(upstream: Upstream, { peer, stream, signal }: StreamCall): Promise<void> {
  const probe = {
    credentialMode: "node",
    method: "GET",
    path: "/readyz",
    headers: {},
    signal,
    account: ACCOUNT,
  } as const;
  await upstream.recheck(signal);
  const { status, body } = await upstream.request(peer, probe);
  body.resume();
  if (status >= 500) throw new Refusal(REFUSED.unavailable, `the API server answers ${status} to /readyz`);
  stream.respond({ ":status": 200, [VERSIONS_HEADER]: PROTOCOL_VERSION }, { endStream: true });
}

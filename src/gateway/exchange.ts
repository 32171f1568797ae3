import { pipeline } from "node:stream/promises";
import type { StreamCall } from "./context.js";
import type { Upstream } from "./upstream.js";

/** Passes one request to the API server, and its answer back. */
export async function serveApi(upstream: Upstream, { peer, stream, headers, signal }: StreamCall): Promise<void> {
  const head = JSON.parse(decodeURIComponent(String(headers["edgehub-head"])));
  const account = { client: "hubs", resource: "", verb: "other" };
  const answer = await upstream.request(peer, {
    ...head,
    body: stream.endAfterHeaders ? undefined : stream,
    signal,
    account,
  });
  const answerHead = JSON.stringify({ status: answer.status, headers: answer.headers });
  stream.respond({ ":status": 200, "edgehub-head": encodeURIComponent(answerHead) });
  await pipeline(answer.body, stream);
}

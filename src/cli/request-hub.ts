/** Sends a command's request to the management port of this node's hub. */
import { request } from "node:http";
import { text } from "node:stream/consumers";
import { type HostPort, isWildcard, reachableAt } from "../base/index.js";

/** Resolves to the response's JSON whatever its status, or to undefined if it is not JSON. */
export async function requestHub(
  { host, port }: HostPort,
  { timeoutMs, body, ...target }: { method?: string; path: string; body?: string; timeoutMs: number },
): Promise<unknown> {
  const signal = AbortSignal.timeout(timeoutMs);
  // `reachableAt` would drop the zone of a link-local address.
  const address = isWildcard(host) ? reachableAt(host) : host;
  const outgoing = request({ ...target, host: address, port, agent: false, signal });
  const content = await new Promise<string>((resolve, reject) => {
    outgoing
      .on("response", (response) => text(response).then(resolve, reject))
      .on("error", reject)
      .end(body);
  });
  try {
    return JSON.parse(content);
  } catch {
    return undefined;
  }
}

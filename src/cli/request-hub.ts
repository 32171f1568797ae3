/** Sends a command's request to the management port of this node's hub. */
import { request } from "node:http";
import { text } from "node:stream/consumers";

export interface HubAddress {
  host: string;
  port: number;
}

export interface ManagementRequest {
  method?: string;
  path: string;
  body?: string;
  timeoutMs: number;
}

/** Where a hub that listens on every address is reached. */
const LOOPBACK: Record<string, string> = { "0.0.0.0": "127.0.0.1", "::": "::1" };

/** `json` is undefined if the response is not JSON. */
export function requestHub(
  { host, port }: HubAddress,
  { timeoutMs, body, ...target }: ManagementRequest,
): Promise<{ status: number; json?: unknown }> {
  return new Promise((resolve, reject) => {
    const options = {
      ...target,
      host: LOOPBACK[host] ?? host,
      port,
      agent: false,
      signal: AbortSignal.timeout(timeoutMs),
    };
    const outgoing = request(options, (response) => {
      text(response).then((answer) => resolve({ status: response.statusCode ?? 0, json: parsed(answer) }), reject);
    });
    outgoing.on("error", reject).end(body);
  });
}

function parsed(body: string): unknown {
  try {
    return JSON.parse(body);
  } catch {
    return undefined;
  }
}

/** A command's request to the management port of this node's hub. */
import { request } from "node:http";
import { text } from "node:stream/consumers";

export interface Management {
  host: string;
  port: number;
}

export interface Question {
  method?: string;
  path: string;
  body?: string;
  limitMs: number;
}

/** Where a hub that listens on every address is reached. */
const LOOPBACK: Record<string, string> = { "0.0.0.0": "127.0.0.1", "::": "::1" };

/** `json` is missing if the answer is anything else. */
export function askHub(
  { host, port }: Management,
  { limitMs, body, ...question }: Question,
): Promise<{ status: number; json?: unknown }> {
  return new Promise((resolve, reject) => {
    const options = {
      ...question,
      host: LOOPBACK[host] ?? host,
      port,
      agent: false,
      signal: AbortSignal.timeout(limitMs),
    };
    const asking = request(options, (response) => {
      text(response).then((answer) => resolve({ status: response.statusCode ?? 0, json: parsed(answer) }), reject);
    });
    asking.on("error", reject).end(body);
  });
}

function parsed(body: string): unknown {
  try {
    return JSON.parse(body);
  } catch {
    return undefined;
  }
}

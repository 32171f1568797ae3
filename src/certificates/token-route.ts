import type { IncomingMessage } from "node:http";
import { decodeText } from "../base/index.js";
import { type BootstrapTokens, isBootstrapToken, TOKEN_FORMAT, tokenIdOf } from "./bootstrap-tokens.js";

/** A valid body is about 40 bytes. */
const MAX_BODY_BYTES = 4_096;

/** `POST /v1/token`: stores a bootstrap token, for use when the node has no working certificate. */
export async function receiveToken(
  tokens: Pick<BootstrapTokens, "post">,
  message: IncomingMessage,
): Promise<{ status: number; body: string }> {
  // Browsers send Origin with every POST and PUT, even after DNS rebinding. No other client does.
  if (message.headers.origin !== undefined || message.headers["sec-fetch-site"] !== undefined)
    return { status: 403, body: "a web page may not set the token; use curl on the node\n" };
  let body = Buffer.alloc(0);
  for await (const chunk of message.iterator({ destroyOnReturn: false })) {
    body = Buffer.concat([body, chunk]);
    if (body.length > MAX_BODY_BYTES) break;
  }
  if (body.length > MAX_BODY_BYTES) {
    message.resume();
    return { status: 413, body: `the body is over ${MAX_BODY_BYTES} bytes; send only {"jointoken":"TOKEN"}\n` };
  }
  const token = tokenIn(body);
  if (token === undefined) return { status: 400, body: 'the body names no token; send {"jointoken":"TOKEN"}\n' };
  if (!isBootstrapToken(token)) return { status: 400, body: `jointoken is not a bootstrap token; ${TOKEN_FORMAT}\n` };
  await tokens.post(token);
  return { status: 200, body: `kept the token ${tokenIdOf(token)}; see /v1/status for the outcome\n` };
}

function tokenIn(body: Buffer): string | undefined {
  try {
    return JSON.parse(decodeText(body)).jointoken.trim();
  } catch {
    return undefined;
  }
}

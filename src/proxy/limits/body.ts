import type { IncomingMessage } from "node:http";
import { LIMITS, LimitError } from "./limits.js";

const [QUOTE, BACKSLASH, OPEN_OBJECT, CLOSE_OBJECT, OPEN_ARRAY, CLOSE_ARRAY] = Buffer.from('"\\{}[]');

/** The message is the API server's. */
function tooLarge(): LimitError {
  return new LimitError("body", 413, `Request entity too large: limit is ${LIMITS.bodyBytes}`);
}

/** Refuses a body that the server would refuse, before it is sent over the link. */
export function checkDeclaredLength(message: IncomingMessage): void {
  if (Number(message.headers["content-length"]) > LIMITS.bodyBytes) throw tooLarge();
}

/** Buffers a request's body. `count` is called for each chunk, and may throw to refuse it. */
export async function readBody(message: IncomingMessage, count?: (bytes: number) => void): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let bytes = 0;
  try {
    for await (const chunk of message.iterator({ destroyOnReturn: false }) as AsyncIterable<Buffer>) {
      bytes += chunk.length;
      if (bytes > LIMITS.bodyBytes) throw tooLarge();
      count?.(chunk.length);
      chunks.push(chunk);
    }
  } finally {
    // The rest is discarded, because a client that is still sending would not read the error.
    message.resume();
  }
  // An Event's body is kept for a long time, and a slice of Node's buffer pool would keep all 8 KiB of it alive.
  const body = Buffer.allocUnsafeSlow(bytes);
  chunks.reduce((at, chunk) => at + chunk.copy(body, at), 0);
  return body;
}

/** Limits the depth of a JSON body, because the code that walks it is recursive. */
export function checkNesting(json: Buffer): void {
  let [depth, inString] = [0, false];
  for (let at = 0; at < json.length; at++) {
    const byte = json[at];
    if (byte === QUOTE) inString = !inString;
    else if (inString) at += byte === BACKSLASH ? 1 : 0;
    else if (byte === CLOSE_OBJECT || byte === CLOSE_ARRAY) depth--;
    else if ((byte === OPEN_OBJECT || byte === OPEN_ARRAY) && ++depth > LIMITS.nesting)
      throw new LimitError("nesting", 413, `the body is nested past Edge Hub's limit of ${LIMITS.nesting} levels`);
  }
}

import { STATUS_CODES } from "node:http";
import type { Duplex } from "node:stream";
import { type Log, messageOf } from "../../base/index.js";
import { FROM_CLOUD, UpstreamStatusError } from "../../cache/index.js";
import { LinkError } from "../../cloud/index.js";
import { failure, JSON_TYPE, parseObject, type Status, StatusError } from "../../kube/index.js";
import { endToEnd } from "../context.js";
import { bufferedResponse, type ProxyResponse, statusResponse } from "../response.js";

/** What the API server asks for when it is busy. client-go waits this long, and tries again by itself. */
const RETRY_AFTER_SECONDS = 1;
/** Closing on a client that is still sending resets the connection, and it would lose the answer. */
const LINGER_MS = 1_000;

/** The one place where an error becomes a response. */
export function errorResponse(error: unknown, log: Log): ProxyResponse {
  if (error instanceof StatusError) return failureResponse(error.status);
  if (error instanceof UpstreamStatusError)
    return bufferedResponse(FROM_CLOUD, error.status, endToEnd(error.headers), error.body);
  if (error instanceof LinkError) {
    const outcome = error.maybeSent ? "did not answer" : "cannot be reached";
    return statusResponse(
      failure(503, `the cloud ${outcome} (${error.failure}), and Edge Hub cannot answer in its place`),
    );
  }
  log.error({ cause: messageOf(error), stack: (error as Error)?.stack }, "a request failed");
  return statusResponse(failure(503, `Edge Hub could not answer: ${messageOf(error)}`));
}

export function failureResponse(status: Status): ProxyResponse {
  const answer = statusResponse(status);
  if (status.code === 429 && answer.kind === "whole") answer.headers["retry-after"] = String(RETRY_AFTER_SECONDS);
  return answer;
}

/** Each hint goes into the message and into a `Warning`, because kubectl prints no message of a failed discovery. */
export function withHints(answer: ProxyResponse, hints: string[]): ProxyResponse {
  if (hints.length === 0) return answer;
  const warned = { ...answer, warnings: [...(answer.warnings ?? []), ...hints] };
  if (warned.kind !== "whole" || warned.headers["content-type"] !== JSON_TYPE) return warned;
  const status = parseObject(Buffer.concat(warned.chunks));
  const message = [status.message, ...hints].join(". ");
  return { ...warned, chunks: [Buffer.from(`${JSON.stringify({ ...status, message })}\n`)] };
}

/** Writes a response to a socket that Node's HTTP server no longer manages, and closes it. */
export function answerAndClose(socket: Duplex, answer: ProxyResponse): void {
  if (answer.kind !== "whole") return void socket.destroy();
  const body = Buffer.concat(answer.chunks);
  const { "content-type": type, "retry-after": retryAfter } = answer.headers;
  const lines = [
    `HTTP/1.1 ${answer.status} ${STATUS_CODES[answer.status]}`,
    `Content-Type: ${type}`,
    `Content-Length: ${body.length}`,
    ...(retryAfter ? [`Retry-After: ${retryAfter}`] : []),
    `X-Edgehub-Source: ${answer.source}`,
    "Connection: close",
  ];
  const linger = setTimeout(() => socket.destroy(), LINGER_MS);
  socket.once("close", () => clearTimeout(linger));
  socket.resume().end(Buffer.concat([Buffer.from(`${lines.join("\r\n")}\r\n\r\n`), body]));
}

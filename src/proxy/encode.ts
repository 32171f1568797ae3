import type { IncomingMessage, ServerResponse } from "node:http";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { constants, createGunzip, createGzip } from "node:zlib";
import type { Headers } from "../cloud/contract.js";
import { codecFor } from "../kube/codecs.js";
import { lengthOf } from "../kube/protobuf-wire.js";
import type { Answer, Origin, Wire } from "./answer.js";

/** The API server's own threshold. */
const GZIP_ABOVE_BYTES = 128 * 1024;
/** A list is thousands of small pieces. They go out in writes of about this size. */
const WRITE_BYTES = 256 * 1024;

export async function encode(answer: Answer, message: IncomingMessage, response: ServerResponse): Promise<void> {
  if (answer.is === "stream") {
    response.writeHead(answer.status, stamped(answer.headers, answer));
    if (answer.headers["content-length"] === undefined) response.flushHeaders();
    return pipeline(answer.body, response);
  }
  if (answer.is === "watch") {
    response.writeHead(
      200,
      stamped({ "content-type": answer.stream.contentType, "cache-control": "no-cache, private" }, answer),
    );
    response.flushHeaders();
    return answer.stream.pipeTo(response);
  }
  return sendWhole(answer.is === "whole" ? answer : wireOf(answer), answer, acceptsGzip(message), response);
}

function wireOf(answer: Extract<Answer, { is: "object" | "list" }>): Wire {
  if (answer.wire && answer.wire.chunks.length > 0) return answer.wire;
  const codec = codecFor(answer.form);
  const chunks =
    answer.is === "list"
      ? codec.writeList(answer.shell, answer.position, answer.items)
      : [codec.writeObject(answer.shell, answer.item)];
  const { "content-encoding": _, ...original } = answer.wire?.headers ?? { "cache-control": "no-cache, private" };
  return { status: answer.wire?.status ?? 200, headers: { ...original, "content-type": codec.contentType }, chunks };
}

async function sendWhole(wire: Wire, origin: Origin, gzipAccepted: boolean, response: ServerResponse): Promise<void> {
  const { "content-length": _, "content-encoding": encoding, ...rest } = wire.headers;
  const headers = stamped(rest, origin);
  const length = lengthOf(wire.chunks);
  const body = (): Readable => Readable.from(inLargeWrites(wire.chunks), { objectMode: false });
  if (encoding === "gzip" && !gzipAccepted) {
    response.writeHead(wire.status, headers);
    return pipeline(body(), createGunzip({ chunkSize: WRITE_BYTES }), response);
  }
  if (!encoding && gzipAccepted && length > GZIP_ABOVE_BYTES) {
    response.writeHead(wire.status, { ...headers, "content-encoding": "gzip", vary: "Accept-Encoding" });
    return pipeline(body(), createGzip({ level: constants.Z_BEST_SPEED, chunkSize: WRITE_BYTES }), response);
  }
  if (encoding) headers["content-encoding"] = encoding;
  if (wire.status !== 304 && wire.status !== 204) headers["content-length"] = String(length);
  response.writeHead(wire.status, headers);
  if (length > WRITE_BYTES) return pipeline(body(), response);
  response.end(wire.chunks.length === 1 ? wire.chunks[0] : Buffer.concat(wire.chunks, length));
}

function* inLargeWrites(chunks: readonly Buffer[]): Generator<Buffer> {
  let [start, bytes] = [0, 0];
  for (let index = 0; index < chunks.length; index++) {
    bytes += chunks[index]?.length ?? 0;
    if (bytes < WRITE_BYTES && index < chunks.length - 1) continue;
    yield Buffer.concat(chunks.slice(start, index + 1), bytes);
    [start, bytes] = [index + 1, 0];
  }
}

function acceptsGzip(message: IncomingMessage): boolean {
  return /(^|,)\s*gzip\s*(;\s*q=(1|0\.0*[1-9])[\d.]*\s*)?(,|$)/i.test(String(message.headers["accept-encoding"] ?? ""));
}

function stamped(headers: Headers, { source, asOf }: Origin): Headers {
  const all: Headers = { "x-edgehub-source": source };
  for (const name in headers) if (headers[name] !== undefined && name !== "x-edgehub-source") all[name] = headers[name];
  if (asOf !== undefined) all.warning = `299 - "Edge Hub answered from its cache, ${ageOf(asOf)}"`;
  return all;
}

function ageOf(asOf: number): string {
  const seconds = Math.round((Date.now() - asOf) / 1000);
  if (seconds < 0) return "of unknown age as the clock has gone back";
  if (seconds < 120) return `${seconds}s old`;
  return seconds < 7200 ? `${Math.round(seconds / 60)}m old` : `${Math.round(seconds / 3600)}h old`;
}

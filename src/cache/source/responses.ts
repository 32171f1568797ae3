/** Decodes the API server's responses. */
import { pipeline, type Readable } from "node:stream";
import { createGunzip } from "node:zlib";
import { Emitter } from "../../base/index.js";
import type { CloudResponse, Headers } from "../../cloud/index.js";
import {
  codecFor,
  type Encoding,
  encodingOfContentType,
  MAX_OBJECT_BYTES,
  type ObjectResponse,
  type RawObject,
  type Representation,
  representationOfResponse,
  WireError,
} from "../../kube/index.js";
import { repack } from "../views/object-memory.js";
import type { Objects } from "../views/objects.js";
import { type Listing, UpstreamStatusError } from "./source.js";

/** Large pieces keep the cost of inflating a long list low. */
const INFLATE_CHUNK_BYTES = 128 * 1024;

/** Emits the number of objects so far while any list is being read, so that a large list is noticed early. */
export const listGrew = new Emitter<[objects: number]>();

export function decompressedStream({ headers, body }: Pick<CloudResponse, "headers" | "body">): Readable {
  if (headers["content-encoding"] !== "gzip") return body;
  // An error reaches the reader through the last stream.
  return pipeline(body, createGunzip({ chunkSize: INFLATE_CHUNK_BYTES }), () => {});
}

export async function readAll(body: AsyncIterable<Buffer>, onProgress?: () => void): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let bytes = 0;
  for await (const chunk of body) {
    bytes += chunk.length;
    if (bytes > MAX_OBJECT_BYTES) throw new WireError(`an answer is over ${MAX_OBJECT_BYTES} bytes`);
    chunks.push(chunk);
    onProgress?.();
  }
  return Buffer.concat(chunks, bytes);
}

export async function refusalOf(response: CloudResponse): Promise<UpstreamStatusError> {
  const { "content-encoding": _, ...headers } = response.headers;
  return new UpstreamStatusError(response.status, headers, await readAll(decompressedStream(response)));
}

function encodingIn(headers: Headers): Encoding {
  const encoding = encodingOfContentType(headers["content-type"]);
  if (!encoding) throw new WireError("the answer is neither JSON nor protobuf");
  return encoding;
}

/** `held` has the cached objects of the same query, which are reused if they are unchanged. */
export async function readListing(
  response: Pick<CloudResponse, "headers" | "body">,
  asked: Representation,
  onProgress?: (bytes: number, itemsSoFar: number) => void,
  held?: Objects,
): Promise<Listing & { continueToken: string }> {
  try {
    const encoding = encodingIn(response.headers);
    const reader = codecFor(encoding).listReader();
    const items: RawObject[] = [];
    for await (const chunk of decompressedStream(response)) {
      for (const item of repack(reader.push(chunk), held)) items.push(item);
      listGrew.emit(items.length);
      onProgress?.(chunk.length, items.length);
    }
    const { listEnvelope, position } = reader.end();
    const representation = representationOfResponse(encoding, listEnvelope, asked);
    return {
      representation,
      listEnvelope,
      items,
      checkpoint: position.version,
      continueToken: position.continueToken ?? "",
    };
  } finally {
    response.body.destroy();
  }
}

/** Whether a list can be a view. An aggregated API may give no versions, and then only whole responses are cached. */
export function isVersioned({ checkpoint, items }: Listing): boolean {
  return checkpoint > 0 && items.every((item) => item.version > 0 && item.name !== "");
}

export function readObjectResponse(
  headers: Headers,
  body: Buffer,
  asked: Representation,
): ObjectResponse & { representation: Representation } {
  const encoding = encodingIn(headers);
  const answer = codecFor(encoding).readObject(body);
  return {
    representation:
      answer.kind === "object" ? representationOfResponse(encoding, answer.listEnvelope, asked) : encoding,
    ...answer,
  };
}

import type { BufferedResponse } from "../response.js";

const GZIP_LENGTH_BYTES = 4;

/** The decompressed size of a gzip response, which gzip stores in its last bytes. It is 0 for any other response. */
export function inflatedBytes({ headers, chunks }: Pick<BufferedResponse, "headers" | "chunks">): number {
  if (headers["content-encoding"] !== "gzip") return 0;
  const tail = Buffer.concat(chunks.slice(-GZIP_LENGTH_BYTES).map((chunk) => chunk.subarray(-GZIP_LENGTH_BYTES)));
  return tail.length < GZIP_LENGTH_BYTES ? 0 : tail.readUInt32LE(tail.length - GZIP_LENGTH_BYTES);
}

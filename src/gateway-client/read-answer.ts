/** Rebuilds the body of an answer from the gateway's messages. */
import { Readable } from "node:stream";
import { messageOf } from "../base/index.js";
import { LinkError } from "../cloud/index.js";
import { EMPTY, MESSAGE, type Message, type MessageReader, Pieces, WrongBase } from "../gateway-api/index.js";
import { WireError } from "../kube/index.js";

/** A list is verified for this long before its reader gets any of it, so that a wrong base is mostly not noticed. */
const READ_AHEAD = { ms: 500, codedBytes: 128 * 1024, pieces: 64 };

/** Yields the parts of each message. It yields an empty part when bytes have come but no message is complete. */
export async function* bodyParts(
  reader: MessageReader,
  mayCompress: boolean,
  decodeOther: (message: Message) => Buffer[],
  onDecoded: () => void,
): AsyncGenerator<Buffer[]> {
  const pieces = new Pieces(mayCompress);
  for (;;) {
    const next = reader.take();
    if (!next) {
      if (reader.isWithinMessage) yield [EMPTY];
      await reader.more();
      continue;
    }
    const { type, fields } = next;
    const parts = type === MESSAGE.end ? [] : type === MESSAGE.data ? [pieces.decode(fields)] : decodeOther(next);
    onDecoded();
    if (parts.length > 0) yield parts;
    if (type === MESSAGE.end || type === MESSAGE.whole) return;
  }
}

/** Throws `WrongBase` if the start of a list shows one. Any other failure is left for the body's reader. */
export async function verifyStart(
  parts: AsyncGenerator<Buffer[]>,
  reader: MessageReader,
): Promise<AsyncIterator<Buffer[]>> {
  const [ahead, until]: [Promise<IteratorResult<Buffer[]>>[], number] = [[], performance.now() + READ_AHEAD.ms];
  for (let pieces = 0; pieces < READ_AHEAD.pieces && reader.byteCount < READ_AHEAD.codedBytes; ) {
    const next = parts.next();
    ahead.push(next);
    const result = await next.catch((error) => (error instanceof WrongBase ? Promise.reject(error) : undefined));
    if (!result || result.done || performance.now() > until) break;
    if ((result.value[0]?.length ?? 0) > 4096 && result.value.length === 1) pieces++;
  }
  return { next: () => ahead.shift() ?? parts.next() };
}

/** A fault in the gateway's messages is a fault of the link, and never an answer. */
export function asLinkError(error: unknown): unknown {
  return error instanceof WireError ? new LinkError("reset", true, `the gateway's answer: ${messageOf(error)}`) : error;
}

/** `source` is the gateway's stream, which ends with the body. */
export function bodyOf(parts: AsyncIterator<Buffer[]>, source: Readable, counts: { plainBytes: number }): Readable {
  const body = new Readable({
    // An empty chunk then reaches the reader, who counts it as progress.
    objectMode: true,
    highWaterMark: 1,
    read() {
      const onParts = ({ done, value }: IteratorResult<Buffer[]>): void => {
        if (done) body.push(null);
        else {
          for (const part of value) {
            counts.plainBytes += part.length;
            body.push(part);
          }
        }
      };
      parts
        .next()
        .then(onParts)
        .catch((error) => body.destroy(asLinkError(error) as Error));
    },
    destroy(error, done) {
      release(source, body.readableEnded);
      done(error);
    },
  });
  return body.on("error", () => {});
}

/** A complete stream is left to end by itself, as a reset would cost the link a packet. */
export function release(source: Readable, isComplete: boolean): void {
  if (isComplete) source.removeAllListeners("readable").resume();
  else source.destroy();
}

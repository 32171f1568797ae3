/** LevelDB's table format. */
import { Cursor, crc32c, type Entry, masked, unsnappy, viewOf } from "./bytes.js";

const FOOTER_BYTES = 48;
const MAGIC = 0xdb4775248b80fb57n;
/** After each block: how it is compressed, and its checksum. */
const TRAILER_BYTES = 5;
/** After each key: whether it is put or deleted, and its sequence number. */
const KEY_TAIL_BYTES = 8;

/** A block's byte range, including its trailer. */
export interface Span {
  start: number;
  end: number;
}

function spanAt(cursor: Cursor): Span {
  const start = cursor.varint();
  return { start, end: start + cursor.varint() + TRAILER_BYTES };
}

function isIntact(file: DataView, { start, end }: Span): boolean {
  return end <= file.byteLength && file.getUint32(end - 4, true) === masked(crc32c(file, start, end - 4));
}

function pairsIn(file: Buffer, span: Span): [key: Buffer, value: Buffer][] {
  if (!isIntact(viewOf(file), span)) throw new RangeError("a block fails its checksum");
  const stored = file.subarray(span.start, span.end - TRAILER_BYTES);
  const block = file[span.end - TRAILER_BYTES] === 0 ? stored : unsnappy(stored);
  const pairsEnd = block.length - 4 * (block.readUInt32LE(block.length - 4) + 1);
  if (pairsEnd < 0) throw new RangeError("a block holds no keys");
  const cursor = new Cursor(block.subarray(0, pairsEnd));
  const pairs: [Buffer, Buffer][] = [];
  for (let key = Buffer.alloc(0); !cursor.isDone; ) {
    const [shared, own, valueBytes] = [cursor.varint(), cursor.varint(), cursor.varint()];
    key = Buffer.concat([key.subarray(0, shared), cursor.take(own)]);
    pairs.push([key, cursor.take(valueBytes)]);
  }
  return pairs;
}

/** The blocks that the footer leads to: the filters, and the data. */
function listedBlocks(file: Buffer): [filters: Span[], data: Span[]] {
  if (file.length < FOOTER_BYTES || file.readBigUInt64LE(file.length - 8) !== MAGIC)
    throw new RangeError("it has no footer");
  const footer = new Cursor(file.subarray(-FOOTER_BYTES));
  const listed = (): Span[] => pairsIn(file, spanAt(footer)).map(([, value]) => spanAt(new Cursor(value)));
  return [listed(), listed()];
}

/** Throws unless every block passes its checksum. */
export function checkTable(file: Buffer): void {
  const view = viewOf(file);
  const spans = listedBlocks(file).flat();
  if (!spans.every((span) => isIntact(view, span))) throw new RangeError("a block fails its checksum");
}

export function blockEntries(file: Buffer, span: Span = { start: 0, end: file.length }): Entry[] {
  return pairsIn(file, span).map(([key, value]) => {
    const tail = key.length - KEY_TAIL_BYTES;
    const sequence = key.readUIntLE(tail + 1, 6);
    return { key: key.toString("utf8", 0, tail), sequence, value: key[tail] === 1 ? value : undefined };
  });
}

/** With no index, a block ends where the bytes so far are followed by their checksum. */
function* walkBlocks(file: Buffer): Generator<Span> {
  const view = viewOf(file);
  for (let [start, at, crc] = [0, 0, 0]; at + TRAILER_BYTES <= file.length; at++) {
    crc = crc32c(view, at, at + 1, crc);
    if (view.getUint32(at + 1, true) !== masked(crc)) continue;
    yield { start, end: at + TRAILER_BYTES };
    [start, at, crc] = [at + TRAILER_BYTES, at + TRAILER_BYTES - 1, 0];
  }
}

/** Every data block that is intact and can be found. */
export function* readableBlocks(file: Buffer): Generator<[Span, Entry[]]> {
  const listed = unlessDamaged(() => listedBlocks(file)[1]);
  for (const span of listed ?? walkBlocks(file)) {
    const entries = unlessDamaged(() => blockEntries(file, span));
    if (entries) yield [span, entries];
    // The walk has reached the filter block, after which there is no data.
    else if (!listed) return;
  }
}

export function unlessDamaged<Result>(read: () => Result): Result | undefined {
  try {
    return read();
  } catch (error) {
    if (error instanceof RangeError) return undefined;
    throw error;
  }
}

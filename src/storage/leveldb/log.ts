/** LevelDB's log format, which its own MANIFEST file uses too. */
import { Cursor, crc32c, type Entry, masked, viewOf } from "./bytes.js";

const BLOCK_BYTES = 32 * 1024;
const HEADER_BYTES = 7;
const PART = { whole: 1, first: 2, last: 4 };

export interface LogContents {
  /** The records that pass their checksums. */
  records: Buffer[];
  /** How many of them come before the first damage, if there is any. */
  damagedAfter: number | undefined;
  /** It ends within a record, as a kill or a power cut may leave it. */
  isTorn: boolean;
}

export function readLog(file: Buffer): LogContents {
  const view = viewOf(file);
  const log: LogContents = { records: [], damagedAfter: undefined, isTorn: false };
  let parts: Buffer[] | undefined;
  const damaged = (): void => {
    log.damagedAfter ??= log.records.length;
    parts = undefined;
  };
  for (let at = 0; at < file.length; ) {
    const blockEnd = at - (at % BLOCK_BYTES) + BLOCK_BYTES;
    if (blockEnd - at < HEADER_BYTES) {
      at = blockEnd;
      continue;
    }
    const end = at + HEADER_BYTES + (at + HEADER_BYTES <= file.length ? file.readUInt16LE(at + 4) : 0);
    if (end > file.length && end <= blockEnd) return { ...log, isTorn: true };
    if (end > blockEnd || file.readUInt32LE(at) !== masked(crc32c(view, at + HEADER_BYTES - 1, end))) {
      if (file.subarray(at).every((byte) => byte === 0)) return { ...log, isTorn: true };
      damaged();
      // It never searches for the next header, because an object's data could be crafted to look like one.
      at = Math.min(end, blockEnd);
      continue;
    }
    const part = file[at + HEADER_BYTES - 1];
    const begins = part === PART.whole || part === PART.first;
    if (begins === (parts !== undefined)) damaged();
    if (begins) parts = [];
    parts?.push(file.subarray(at + HEADER_BYTES, end));
    if (parts && (part === PART.whole || part === PART.last)) {
      log.records.push(Buffer.concat(parts));
      parts = undefined;
    }
    at = end;
  }
  return { ...log, isTorn: parts !== undefined };
}

export function batchEntries(record: Buffer): Entry[] {
  const cursor = new Cursor(record);
  const first = cursor.take(8).readUIntLE(0, 6);
  const entries: Entry[] = [];
  for (let count = cursor.fixed(4); count > 0; count--) {
    const isPut = cursor.fixed(1) === 1;
    const key = cursor.take().toString();
    entries.push({ key, sequence: first + entries.length, value: isPut ? cursor.take() : undefined });
  }
  return entries;
}

export interface Manifest {
  tables: Set<number>;
  /** Logs before this one are in the tables. */
  firstLog: number;
}

const EDIT = { comparator: 1, log: 2, nextFile: 3, sequence: 4, pointer: 5, removed: 6, added: 7, previousLog: 9 };

export function readManifest(file: Buffer): Manifest {
  const { records, damagedAfter } = readLog(file);
  if (damagedAfter !== undefined) throw new RangeError("it fails a checksum");
  const tables = new Set<number>();
  let firstLog: number | undefined;
  for (const edit of records.map((record) => new Cursor(record))) {
    while (!edit.isDone) {
      const tag = edit.varint();
      const number = tag === EDIT.comparator ? 0 : edit.varint();
      if (tag === EDIT.log) firstLog = number;
      else if (tag === EDIT.comparator || tag === EDIT.pointer) edit.take();
      else if (tag === EDIT.removed) tables.delete(edit.varint());
      else if (tag === EDIT.added) {
        tables.add(edit.varint());
        // Its size, and its first and last keys.
        edit.varint();
        edit.take();
        edit.take();
      } else if (!Object.values(EDIT).includes(tag)) throw new RangeError("it has an unknown field");
    }
  }
  if (firstLog === undefined) throw new RangeError("it is cut short");
  return { tables, firstLog };
}

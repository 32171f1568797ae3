/** The file format of the write manifest. See write-manifest.ts and docs/internals/cache.md. */
import { readFileSync } from "node:fs";
import { crc32 } from "node:zlib";

const FORMAT_VERSION = 1;
/** Room for a hundred writes or so, which then change no file's size. */
const MIN_FILE_BYTES = 32 * 1024;

/** Says that a record was written, or deleted, by the write with this sequence number. */
export interface ManifestEntry {
  sequenceNumber: number;
  isDeleted?: boolean;
  /** What its writer wants to know if the record is lost. One line of text. */
  note?: string | undefined;
}

export interface ManifestContents {
  /** For each key, the oldest write that the store may serve. */
  entries: Map<string, ManifestEntry>;
  /** A record with a sequence number up to this one, and no entry, was deleted. */
  completeThrough: number;
  lastSequenceNumber: number;
  /** False if the file is missing or damaged. Its entries are still true, but some may be missing. */
  isWhole: boolean;
  /** The I/O error that kept the file from being read. */
  readError?: string;
}

/** Identifies this boot, or is empty if that is unknown. Unsynced writes survive a killed process, but not a reboot. */
export function bootId(): string {
  try {
    return readFileSync("/proc/sys/kernel/random/boot_id", "utf8").trim();
  } catch {
    return "";
  }
}

const checksum = (text: string): string => crc32(text).toString(16).padStart(8, "0");

function line(...fields: (string | number)[]): string {
  const text = fields.join("\t");
  return `${checksum(text)}\t${text}\n`;
}

export function manifestLine(key: string, { sequenceNumber, isDeleted, note = "" }: ManifestEntry): string {
  return line(isDeleted ? "deleted" : "put", sequenceNumber, JSON.stringify(key), note);
}

/** Says that every write up to `sequenceNumber` has reached the disk. */
export function syncedLine(sequenceNumber: number): string {
  return line("synced", sequenceNumber);
}

/** A new file, padded with spaces so that truncation or zeroing is detected. Later lines start at `usedBytes`. */
export function formatWriteManifest(
  entries: ReadonlyMap<string, ManifestEntry>,
  completeThrough: number,
  boot: string,
): { content: Buffer; usedBytes: number } {
  const lines = [...entries].map(([key, entry]) => manifestLine(key, entry)).join("");
  const size = MIN_FILE_BYTES + 2 * Buffer.byteLength(lines);
  const content = Buffer.alloc(size, " ");
  const head = line("receipts", completeThrough, FORMAT_VERSION, size, entries.size, boot);
  return { content, usedBytes: content.write(head + lines) };
}

function fieldsOf(text: string): string[] | undefined {
  return text.slice(0, 9) === `${checksum(text.slice(9))}\t` ? text.slice(9).split("\t") : undefined;
}

export function parseWriteManifest(file: Buffer, boot: string): ManifestContents {
  const [head, ...lines] = file.toString().replace(/\n *$/, "").split("\n").map(fieldsOf);
  const [verb, through, version, size, count, writtenIn] = head ?? [];
  const hasHead = verb === "receipts" && Number(version) === FORMAT_VERSION;
  const listed = hasHead ? Number(count) : 0;
  const lastSync = lines.findLastIndex((fields) => fields?.[0] === "synced");
  const isSameBoot = boot !== "" && writtenIn === boot;
  // A power cut may tear the lines after the last sync, and drop those writes from the store.
  const durableLines = isSameBoot ? lines.length : Math.max(listed, lastSync + 1);
  const syncedThrough = isSameBoot ? Infinity : Number(lines[lastSync]?.[1] ?? 0);
  const isWhole =
    hasHead &&
    file.length >= Number(size) &&
    // Wiped disks and erased flash read as these bytes, and no text contains them.
    ![0x00, 0xff].some((byte) => file.subarray(0, Number(size)).includes(byte)) &&
    lines.length >= listed &&
    !lines.slice(0, durableLines).includes(undefined);

  const entries = new Map<string, ManifestEntry>();
  let lastSequenceNumber = hasHead ? Number(through) : 0;
  lines.forEach((fields, index) => {
    const [what, digits, key, note] = fields ?? [];
    const sequenceNumber = Number(digits ?? 0);
    lastSequenceNumber = Math.max(lastSequenceNumber, sequenceNumber);
    const counts = what === "deleted" || (what === "put" && (index < listed || sequenceNumber <= syncedThrough));
    if (counts && key)
      entries.set(JSON.parse(key), { sequenceNumber, isDeleted: what === "deleted", note: note || undefined });
  });
  return { entries, completeThrough: isWhole ? Number(through) : -1, lastSequenceNumber, isWhole };
}

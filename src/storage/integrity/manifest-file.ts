/** The text of a store's receipts. See docs/cache.md. */
import { readFileSync } from "node:fs";
import { crc32 } from "node:zlib";

const FORMAT_VERSION = 1;
/** Room for a hundred writes or so, which then change no file's size. */
const SMALLEST_FILE_BYTES = 32 * 1024;

/** That a record was written, or deleted, by the write with this stamp. */
export interface ManifestEntry {
  sequenceNumber: number;
  isDeleted?: boolean;
  /** What its writer wants to know if the record is lost. One line of text. */
  note?: string | undefined;
}

export interface Evidence {
  /** The least that the store must have reached, for each key. */
  receipts: Map<string, ManifestEntry>;
  /** A record up to this stamp that has no receipt was deleted. */
  completeThrough: number;
  lastSequenceNumber: number;
  /** False if the file is missing or damaged. Its receipts are true all the same, but there may have been more. */
  isWhole: boolean;
  /** The I/O error that kept the file from being read. */
  readError?: string;
}

/** Unsynced writes outlive a kill, but not the kernel. Empty where the system does not tell. */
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

/** A new file, padded with spaces so that a cut or zeroed end shows. Later lines are written from `usedBytes`. */
export function manifestFile(
  receipts: ReadonlyMap<string, ManifestEntry>,
  completeThrough: number,
  boot: string,
): { content: Buffer; usedBytes: number } {
  const lines = [...receipts].map(([key, receipt]) => manifestLine(key, receipt)).join("");
  const size = SMALLEST_FILE_BYTES + 2 * Buffer.byteLength(lines);
  const content = Buffer.alloc(size, " ");
  const head = line("receipts", completeThrough, FORMAT_VERSION, size, receipts.size, boot);
  return { content, usedBytes: content.write(head + lines) };
}

function fieldsOf(text: string): string[] | undefined {
  return text.slice(0, 9) === `${checksum(text.slice(9))}\t` ? text.slice(9).split("\t") : undefined;
}

export function readEvidence(file: Buffer, boot: string): Evidence {
  const [head, ...lines] = file.toString().replace(/\n *$/, "").split("\n").map(fieldsOf);
  const [verb, through, version, size, count, writtenIn] = head ?? [];
  const hasHead = verb === "receipts" && Number(version) === FORMAT_VERSION;
  const listed = hasHead ? Number(count) : 0;
  const lastSync = lines.findLastIndex((fields) => fields?.[0] === "synced");
  const isSameBoot = boot !== "" && writtenIn === boot;
  // A power cut may tear what follows the last sync, and take those writes from the store.
  const firm = isSameBoot ? lines.length : Math.max(listed, lastSync + 1);
  const syncedThrough = isSameBoot ? Infinity : Number(lines[lastSync]?.[1] ?? 0);
  const isWhole =
    hasHead &&
    file.length >= Number(size) &&
    // As wiped disks and erased flash read. No text has either.
    ![0x00, 0xff].some((byte) => file.subarray(0, Number(size)).includes(byte)) &&
    lines.length >= listed &&
    !lines.slice(0, firm).includes(undefined);

  const receipts = new Map<string, ManifestEntry>();
  let lastSequenceNumber = hasHead ? Number(through) : 0;
  lines.forEach((fields, index) => {
    const [what, digits, key, note] = fields ?? [];
    const sequenceNumber = Number(digits ?? 0);
    lastSequenceNumber = Math.max(lastSequenceNumber, sequenceNumber);
    const counts = what === "deleted" || (what === "put" && (index < listed || sequenceNumber <= syncedThrough));
    if (counts && key)
      receipts.set(JSON.parse(key), { sequenceNumber, isDeleted: what === "deleted", note: note || undefined });
  });
  return { receipts, completeThrough: isWhole ? Number(through) : -1, lastSequenceNumber, isWhole };
}

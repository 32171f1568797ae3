/** The list of failed keys on disk. See docs/internals/cache.md. */
import { closeSync, constants, fdatasyncSync, fstatSync, openSync, readFileSync, rmSync, writeSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { makeFolder, messageOf, syncFolder } from "../../base/index.js";
import { hashKey } from "../keys.js";
import { bootId } from "./manifest-file.js";

/** The file is preallocated, so that it can still be written when the disk is full. */
const FILE_BYTES = 512 * 1024;
/** The file has room for `MAX_KEYS` entries of `MAX_ENTRY_BYTES` each. */
export const MAX_KEYS = 1000;
export const MAX_ENTRY_BYTES = 500;
const FORMAT_VERSION = 1;
/** The version is written twice, so that one flipped bit cannot look like a newer release. */
const SECOND_LINE = `Edge Hub's failed keys, format ${FORMAT_VERSION}`;

/** A record whose stored value is older than what clients were given. */
export interface FailedKey {
  /** Its key in the store. */
  key: string;
  /** A view's path, or the kind of record, for messages. */
  what: string;
  /** A pinned view's spec, so that it can be fetched again after a restart. */
  refetch?: unknown;
}

/** The stores that may hold a stale copy of a key, least severe first. */
export const STALE_COPY_STORES = ["none", "bulk", "essential"] as const;
export type StaleCopyStore = (typeof STALE_COPY_STORES)[number];

export interface FailedList {
  keys: FailedKey[];
  unnamedIn: StaleCopyStore | undefined;
}

/** Parses the file. From a damaged list it returns the entries that are still valid. */
export function parseFailedList(text: string): FailedList | "newer" | undefined {
  const [first = "", second] = text.split("\n", 2);
  try {
    const { version, keys, overflowed, unnamedIn } = JSON.parse(first);
    if (version > FORMAT_VERSION && second !== SECOND_LINE) return "newer";
    return {
      keys: (keys as Partial<FailedKey>[]).flatMap((entry) =>
        typeof entry?.key === "string" && entry.key !== ""
          ? { key: entry.key, what: String(entry.what), refetch: entry.refetch }
          : [],
      ),
      unnamedIn: overflowed !== true ? undefined : ["none", "bulk"].includes(unnamedIn) ? unnamedIn : "essential",
    };
  } catch {
    return undefined;
  }
}

export class FailedKeysFile {
  fault: string | undefined;
  /** The file is missing, damaged, or older than the fallback file. */
  needsWriting = false;
  private isNewer = false;
  /**
   * Used when the disk is read-only. It is in tmpfs, so it survives a restart but not a reboot. It holds no objects.
   */
  private readonly fallback: string;

  constructor(private readonly path: string) {
    this.fallback = `/dev/shm/edgehub-failed-keys-${hashKey(resolve(path), bootId())}`;
  }

  read(): FailedList[] {
    const own = parseFailedList(attempt(() => readFileSync(this.path, "utf8")) ?? "");
    const fallback = parseFailedList(attempt(() => this.useFallback(0, (file) => readFileSync(file, "utf8"))) ?? "");
    this.isNewer = own === "newer";
    this.needsWriting = !own || fallback !== undefined;
    return [own, fallback].filter((list) => typeof list === "object");
  }

  write({ keys, unnamedIn }: FailedList): void {
    if (this.isNewer) return;
    const overflowed = unnamedIn !== undefined;
    const text = `${JSON.stringify({ version: FORMAT_VERSION, overflowed, unnamedIn, keys })}\n${SECOND_LINE}\n`;
    try {
      this.overwrite(text);
      this.fault = undefined;
    } catch (error) {
      this.fault = messageOf(error);
    }
    if (this.fault && (keys.length > 0 || overflowed))
      attempt(() => this.useFallback(constants.O_CREAT, (file) => writeSync(file, text, 0)));
    else attempt(() => rmSync(this.fallback, { force: true }));
  }

  private overwrite(text: string): void {
    makeFolder(dirname(this.path));
    const file = openSync(this.path, constants.O_WRONLY | constants.O_CREAT, 0o600);
    try {
      const isNew = fstatSync(file).size < FILE_BYTES;
      const written = writeSync(file, isNew ? text.padEnd(FILE_BYTES) : text, 0);
      if (written < Buffer.byteLength(text)) throw new Error(`there is no room for ${this.path}`);
      fdatasyncSync(file);
      if (isNew) syncFolder(dirname(this.path));
    } finally {
      closeSync(file);
    }
  }

  /** Anyone may create files in that folder, so only a file that we own is read or written. */
  private useFallback<Result>(flags: number, use: (file: number) => Result): Result | undefined {
    const file = openSync(this.fallback, flags | constants.O_RDWR | constants.O_NOFOLLOW | constants.O_NONBLOCK, 0o600);
    try {
      const stat = fstatSync(file);
      return stat.isFile() && stat.nlink === 1 && stat.uid === process.geteuid?.() ? use(file) : undefined;
    } finally {
      closeSync(file);
    }
  }
}

function attempt<Result>(step: () => Result): Result | undefined {
  try {
    return step();
  } catch {
    return undefined;
  }
}

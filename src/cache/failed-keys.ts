import { closeSync, constants, fdatasyncSync, fstatSync, mkdirSync, openSync, readFileSync, writeSync } from "node:fs";
import { dirname } from "node:path";
import { messageOf } from "../base/errors.js";
import { Listeners } from "../base/listeners.js";
import type { ViewSpec } from "./view-record.js";

/** A record whose copy on disk is older than what clients were given. */
export interface FailedKey {
  /** Its key in the store. */
  key: string;
  /** For people: a view's path, or the kind of record. */
  what: string;
  /** Lets a view that kubelet needs be fetched again after a restart. */
  refetch?: ViewSpec | undefined;
}

/** The file takes this room in advance, so that it can still be written when the disk is full. */
const FILE_BYTES = 512 * 1024;
/** As many entries as the file holds, at the longest that we keep one. */
const MOST_KEYS = 1000;
const LONGEST_ENTRY = 500;
const FORMAT_VERSION = 1;

/**
 * What could not be written, kept apart from the store. After a restart these records are not served, since
 * that would take a client back in time.
 */
export class FailedKeys {
  readonly changed = new Listeners();
  /** More failed than can be named, so after a restart nothing on disk is trusted. */
  overflowed = false;
  /** Why the list itself is not on disk. */
  fault: string | undefined;
  private readonly entries = new Map<string, FailedKey>();

  /** With no file the list lives in memory alone. */
  constructor(private readonly file: string | undefined) {
    if (!file) return;
    try {
      const saved = JSON.parse(readFileSync(file, "utf8").split("\n", 1)[0] ?? "");
      if (saved.version > FORMAT_VERSION) {
        this.file = undefined;
        return;
      }
      for (const entry of saved.keys as FailedKey[]) this.entries.set(entry.key, entry);
      this.overflowed = saved.overflowed === true;
    } catch {
      this.save();
    }
  }

  list(): FailedKey[] {
    return [...this.entries.values()];
  }

  add(entry: FailedKey): void {
    if (this.entries.has(entry.key) || this.overflowed) return;
    const fits = Buffer.byteLength(JSON.stringify(entry)) <= LONGEST_ENTRY;
    if (this.entries.size >= MOST_KEYS) this.overflowed = true;
    else this.entries.set(entry.key, fits ? entry : { key: entry.key, what: entry.what.slice(0, 100) });
    this.save();
  }

  clear(key: string): void {
    if (this.entries.delete(key)) this.save();
  }

  clearOverflow(): void {
    if (!this.overflowed) return;
    this.overflowed = false;
    this.save();
  }

  /** Synchronous, since it must be on disk before a client sees the state that is not. Faults are rare. */
  save(): void {
    try {
      if (this.file) this.overwrite(this.file);
      this.fault = undefined;
    } catch (error) {
      this.fault = messageOf(error);
    }
    this.changed.emit();
  }

  private overwrite(file: string): void {
    const line = `${JSON.stringify({ version: FORMAT_VERSION, overflowed: this.overflowed, keys: this.list() })}\n`;
    mkdirSync(dirname(file), { recursive: true, mode: 0o700 });
    const descriptor = openSync(file, constants.O_WRONLY | constants.O_CREAT, 0o600);
    try {
      writeSync(descriptor, fstatSync(descriptor).size < FILE_BYTES ? line.padEnd(FILE_BYTES) : line, 0);
      fdatasyncSync(descriptor);
    } finally {
      closeSync(descriptor);
    }
  }
}

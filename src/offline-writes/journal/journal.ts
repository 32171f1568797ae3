/** Everything that the hub has accepted offline, on disk. docs/internals/journal.md describes the format. */
import { type Problems, waitAtMost } from "../../base/index.js";
import type { RecordTable, Store, TableBounds } from "../../storage/index.js";

const MEBIBYTE = 1024 * 1024;

/** A key starts with the name of its share and a dash. Each share has its own bound, so none can crowd out another. */
const SHARES = {
  /** Days of a troubled node's Events. */
  event: { entries: 5_000, bytes: 8 * MEBIBYTE },
  /** The hub's Events about failed writes. */
  report: { entries: 500, bytes: MEBIBYTE },
  /** The hub's Events about execs and restarts. */
  action: { entries: 1_000, bytes: MEBIBYTE },
  /** Changes are merged, so each author has about one for each pod. */
  node: { entries: 1_000, bytes: 2 * MEBIBYTE },
  caller: { entries: 2_000, bytes: 4 * MEBIBYTE },
  /** The Node's status, its registration and the list of failures. */
  state: { entries: 3, bytes: 2 * MEBIBYTE },
};
/** One caller may fill half of the callers' share. */
const ONE_CALLER = { entries: SHARES.caller.entries / 2, bytes: SHARES.caller.bytes / 2 };

/** The shares are checked first, so the table never evicts. */
export const JOURNAL_BOUNDS: TableBounds = {
  entries: Object.values(SHARES).reduce((sum, { entries }) => sum + entries, 0),
  bytes: Object.values(SHARES).reduce((sum, { bytes }) => sum + bytes, 0),
};

/** Kubelet gives up on a request after ten seconds, and the write itself may have taken three. */
const SYNC_WAIT_MS = 5_000;
/** Numbers in keys are padded, so that keys sort by them. */
const KEY_DIGITS = 12;
const FULL = "journal-full";

export function numberedKey(prefix: string, number: number): string {
  return prefix + String(number).padStart(KEY_DIGITS, "0");
}

export class Journal {
  private sizes: Map<string, number> | undefined;
  /** The share that last refused a record. */
  private fullShare: string | undefined;

  constructor(
    private readonly table: RecordTable,
    private readonly store: Pick<Store, "readable" | "writable" | "settled">,
    private readonly problems: Pick<Problems, "report" | "clear">,
  ) {}

  /** Resolves to false while the store is unreadable. The journal then looks empty, and takes nothing. */
  async open(): Promise<boolean> {
    const sizes = this.sizes ?? (this.store.readable ? await this.table.sizes() : undefined);
    this.sizes ??= sizes;
    return this.sizes !== undefined;
  }

  /** In order. */
  keys(prefix = ""): string[] {
    return [...(this.sizes?.keys() ?? [])].filter((key) => key.startsWith(prefix)).sort();
  }

  /** Undefined if there is no such record. Throws if it cannot be read now. */
  async get(key: string): Promise<Buffer | undefined> {
    const stored = await this.table.get(key);
    if (!stored && (await this.table.has(key))) throw new Error("a record of the journal cannot be read");
    if (!stored) this.sizes?.delete(key);
    return stored?.value;
  }

  async getJson<Value>(key: string): Promise<Value | undefined> {
    const stored = await this.get(key);
    return stored && JSON.parse(stored.toString());
  }

  /** Resolves to true once the record is synced. Otherwise the journal is left as it was. */
  async commit(key: string, value: Buffer): Promise<boolean> {
    const previous = this.sizes?.has(key) ? await this.get(key) : undefined;
    if (!this.reserve(key, value.length)) return false;
    let isSynced = false;
    try {
      // On a slow disk, `put` resolves before the sync.
      const noteSync = (): void => {
        isSynced = this.store.writable;
      };
      if (await this.table.put(key, value)) await waitAtMost(SYNC_WAIT_MS, this.store.settled().then(noteSync));
      return isSynced;
    } finally {
      if (!isSynced) await (previous ? this.keep(key, previous) : this.delete(key));
    }
  }

  /** Like `commit`, but if the disk fails, the record stays in memory and is written later. False if there is no room. */
  async keep(key: string, value: Buffer): Promise<boolean> {
    if (!this.reserve(key, value.length)) return false;
    await this.table.put(key, value);
    return true;
  }

  keepJson(key: string, value: unknown): Promise<boolean> {
    return this.keep(key, Buffer.from(JSON.stringify(value)));
  }

  async delete(key: string): Promise<void> {
    if (this.sizes?.delete(key)) this.noteRoom(key);
    await this.table.delete(key);
  }

  hasRoom(key: string, bytes: number): boolean {
    const [share, author] = key.split("-") as [keyof typeof SHARES, string];
    const fits = (prefix: string, bounds: TableBounds): boolean => {
      const others = [...(this.sizes ?? [])].filter(([other]) => other !== key && other.startsWith(prefix));
      return others.length < bounds.entries && others.reduce((sum, [, size]) => sum + size, bytes) <= bounds.bytes;
    };
    return fits(`${share}-`, SHARES[share]) && (share !== "caller" || fits(`caller-${author}-`, ONE_CALLER));
  }

  private reserve(key: string, bytes: number): boolean {
    if (!this.sizes) return false;
    if (this.hasRoom(key, bytes)) {
      this.sizes.set(key, bytes);
      this.noteRoom(key);
      return true;
    }
    this.fullShare = shareOf(key);
    this.problems.report({
      code: FULL,
      message: `the journal has no room for more ${this.fullShare === "event" ? "Events" : "writes"}, so they get a 503`,
      hint: "restore the link; the journal then empties by itself, and /v1/status lists what waits in it",
    });
    return false;
  }

  private noteRoom(key: string): void {
    if (shareOf(key) === this.fullShare) this.problems.clear(FULL);
  }
}

function shareOf(key: string): string {
  return key.slice(0, key.indexOf("-"));
}

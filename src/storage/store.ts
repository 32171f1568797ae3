import type { Problem } from "../base/index.js";

/** A record to write, or with no value, to delete. */
export interface Write {
  key: string;
  value?: Buffer | undefined;
  /** Comes back in `Findings` if the record is ever lost. */
  note?: string | undefined;
  /** Called if a slow disk refuses the record after `write` has resolved. */
  onLateFailure?: (() => void) | undefined;
}

/** What was wrong with a store when it was opened. */
export interface Findings {
  /** For people. Empty if only the receipts tell of a loss. */
  damage: string[];
  /** The keys whose last state is gone, with their notes. No earlier state of them is served. */
  lost: Map<string, string | undefined>;
}

/** A fault with a name and a cure of its own. */
export class StoreFault extends Error {
  constructor(readonly problem: Problem) {
    super(problem.message);
  }
}

export type Visit = (key: string, value: Buffer | undefined, sequenceNumber: number) => void;

export interface Store {
  readonly readable: boolean;
  /** False from a failed write until `open` and `acceptWrites` have succeeded. */
  readonly writable: boolean;
  /** Why it is not writable. */
  readonly fault: string | undefined;
  /** The fault's own name and cure, where it is not that of a disk which cannot be written. */
  readonly problem?: Problem | undefined;
  /**
   * All or nothing. It has reached the operating system when this resolves, and the disk by then or within a second.
   * On a slow disk it resolves earlier, and the records wait in memory, in order.
   * A patient write waits a moment for another to share its sync, as each sync rewrites two pages of flash.
   */
  write(batch: Write[], mayDelaySync?: boolean): Promise<void>;
  /** Nothing if the record is missing or damaged. Throws if it cannot be read now. */
  get(key: string): Promise<Buffer | undefined>;
  /** Visits the records under `prefix`. A damaged one has no value. A later write has a higher stamp. */
  scan(prefix: string, visit: Visit): Promise<void>;
  /** For objects only: it leaves no receipts. */
  clear(prefix: string): Promise<void>;
  /** Waits for `work`, which uses this store, unless the disk is slow. Then it goes on alone, and may fail unheard. */
  unlessSlow(work: Promise<void>): Promise<void>;
  /** Rewrites its files, so that no deleted value is left in them. */
  compact(): Promise<void>;
  /** Whether the disk may have some state of this view or shelf record. */
  mayHold(key: string): boolean;
  /** Gives a record the note that it lacks if its receipt was lost. */
  annotate(key: string, note: () => string): void;

  /** Makes it readable if it can be, on a full or read-only disk too. Throws only if another hub has it. */
  open(): Promise<Findings | undefined>;
  /** While it is not writable: `acceptWrites` writes these first of all. Deleted records are unseen from now on. */
  defer(batch: Write[]): void;
  acceptWrites(): Promise<void>;
  /** Looks for missing files, or for any damage. What it finds becomes the fault. */
  inspect(depth: "names" | "contents"): Promise<void>;
  close(): Promise<void>;
}

/** For `--working-mode cloud`: views live in memory while they are watched, and nothing is kept. */
export const noStore: Store = {
  readable: true,
  writable: true,
  fault: undefined,
  write: async () => {},
  get: async () => undefined,
  scan: async () => {},
  clear: async () => {},
  unlessSlow: (work) => work,
  compact: async () => {},
  mayHold: () => false,
  annotate: () => {},
  open: async () => undefined,
  defer: () => {},
  acceptWrites: async () => {},
  inspect: async () => {},
  close: async () => {},
};

import { join } from "node:path";
import { InputError, type Log, messageOf, type Problems, sleep } from "../base/index.js";
import { Database } from "./database.js";
import type { NodeRecord } from "./record.js";
import { FleetStore } from "./store.js";

/** Raise it, with a migration, when an older release could misread what we write. */
const FORMAT_VERSION = 1;
const KEYS = { format: "format", node: "node/", heard: "heard" };

/** A crash loses about this much, which every node that still runs then tells again. */
const SAVE_MS = 1_000;
/** Heartbeats are saved together, and seldom. After a crash, a node may have been seen this much later than it says. */
const SAVE_HEARD_MS = 30_000;
/** Records are encoded this many at a time, so that reports and watches go on in between. */
const BATCH_RECORDS = 100;
const UNWRITABLE = "store-unwritable";

/** Keeps the store's records on disk. Nothing waits for it, so a disk that fails costs only the next restart. */
export class Archive {
  private readonly unsaved = new Set<string>();
  private saving: Promise<boolean> = Promise.resolve(true);

  private constructor(
    readonly store: FleetStore,
    private readonly disk: Database,
    private readonly problems: Problems,
  ) {
    store.changed.add(({ name }) => this.unsaved.add(name));
  }

  static async open(rootDir: string, { log, problems }: { log: Log; problems: Problems }): Promise<Archive> {
    const disk = new Database(join(rootDir, "fleet.db"), log);
    const kept = await disk.load().catch((error) => {
      const hint = "give --root-dir a folder of its own that this user may write";
      throw new InputError(`cannot keep the fleet in ${rootDir}: ${messageOf(error)}`, hint);
    });
    const format = Number(kept.get(KEYS.format) ?? 0);
    if (format > FORMAT_VERSION) {
      throw new InputError(
        `a newer release wrote ${rootDir} (format ${format}, and this one reads ${FORMAT_VERSION})`,
        "run that release, or give another --root-dir",
      );
    }
    const heard = new Map<string, number>(kept.get(KEYS.heard) as [string, number][] | undefined);
    const records: NodeRecord[] = [];
    for (const [key, value] of kept) {
      if (!key.startsWith(KEYS.node)) continue;
      const record = value as NodeRecord;
      const seenAt = Math.max(record.seenAt, heard.get(record.name) ?? 0);
      records.push({ ...record, seenAt, presence: record.presence === "silent" ? "silent" : "awaited" });
    }
    return new Archive(new FleetStore(records), disk, problems);
  }

  async run(signal: AbortSignal): Promise<void> {
    let heardSavedAt = performance.now();
    while (!signal.aborted) {
      await sleep(SAVE_MS, signal);
      const withHeard = signal.aborted || performance.now() - heardSavedAt >= SAVE_HEARD_MS;
      if (withHeard) heardSavedAt = performance.now();
      await this.save(withHeard);
    }
    await this.disk.close();
  }

  /** Resolves to whether all that has changed so far is on disk. */
  save(withHeard = false): Promise<boolean> {
    this.saving = this.saving.then(() => this.write(withHeard));
    return this.saving;
  }

  private async write(withHeard: boolean): Promise<boolean> {
    const { store, disk } = this;
    const names = [...this.unsaved];
    this.unsaved.clear();
    const entry = (key: string, value: unknown): [string, unknown] => [key, value];
    try {
      for (let at = 0; at < names.length; at += BATCH_RECORDS) {
        const records = names.slice(at, at + BATCH_RECORDS).map((name) => entry(KEYS.node + name, store.get(name)));
        await disk.write([entry(KEYS.format, FORMAT_VERSION), ...records]);
      }
      const heard = withHeard && store.all().map((record) => [record.name, store.lastSeen(record)]);
      if (heard) await disk.write([entry(KEYS.heard, heard)]);
      if (names.length > 0 || heard) this.problems.clear(UNWRITABLE);
      return true;
    } catch (error) {
      for (const name of names) this.unsaved.add(name);
      const hint = "make room in --root-dir, or mend its disk; until then a restart forgets the silent nodes' changes";
      this.problems.report({ code: UNWRITABLE, message: `the fleet cannot be saved: ${messageOf(error)}`, hint });
      return false;
    }
  }
}

import { sleep } from "../base/index.js";
import { keyOf, type RawObject } from "../kube/index.js";
import type { PersistedValue } from "../storage/index.js";

/** This allows an EndpointSlice and an Endpoints object for each Service of a large pool, and its pods. */
const MAX_ALTERED = 10_000;
/** Every client that still runs has renewed its watch by then. */
const REMEMBER_MS = 10 * 60_000;
/** Local state lasts longer than this, so a check cannot miss it for long. */
const CHECK_INTERVAL_MS = 5_000;

/** The objects that were served altered. A client may still hold one after its state is gone, or the hub restarts. */
export class AlteredObjects {
  /** Each key has the source, the object and its resourceVersion. The oldest is first. */
  private readonly keys = new Set<string>();
  private busyAt = performance.now();

  constructor(private readonly persisted: PersistedValue<string[]>) {}

  get isEmpty(): boolean {
    return this.keys.size === 0;
  }

  async load(): Promise<void> {
    for (const key of (await this.persisted.read()) ?? []) this.keys.add(key);
  }

  has(source: string, item: RawObject): boolean {
    return this.keys.has(keyFor(source, item));
  }

  note(source: string, item: RawObject): void {
    this.busyAt = performance.now();
    if (this.has(source, item)) return;
    this.keys.add(keyFor(source, item));
    const [oldest = ""] = this.keys;
    if (this.keys.size > MAX_ALTERED) this.keys.delete(oldest);
    this.persisted.save([...this.keys]);
  }

  /** Forgets all objects once `isIdle` has long been true, as every client has the cloud's versions by then. */
  async expire(isIdle: () => boolean, signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      await sleep(CHECK_INTERVAL_MS, signal);
      if (!isIdle()) this.busyAt = performance.now();
      if (this.isEmpty || performance.now() - this.busyAt < REMEMBER_MS) continue;
      this.keys.clear();
      this.persisted.save([]);
    }
  }
}

function keyFor(source: string, item: RawObject): string {
  return `${source} ${keyOf(item)} ${item.version}`;
}

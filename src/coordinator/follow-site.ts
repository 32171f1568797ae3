import { race } from "../base/index.js";
import type { Site, SitePool } from "./site.js";

/** Runs `work` for this hub's pool, and starts it again each time that `keyOf` gives another value. */
export async function followSite(
  site: Site,
  keyOf: (pool: SitePool) => string,
  work: (pool: SitePool | undefined, signal: AbortSignal) => Promise<void>,
  signal: AbortSignal,
): Promise<void> {
  const keyNow = (): string | undefined => site.pool && keyOf(site.pool);
  while (!signal.aborted) {
    const [pool, key] = [site.pool, keyNow()];
    const untilChanged = async (inner: AbortSignal): Promise<void> => {
      while (!inner.aborted && keyNow() === key) await site.changed.next(inner);
    };
    await race(signal, [untilChanged, (inner) => work(pool, inner).then(() => untilChanged(inner))]);
  }
}

/** Differs for each etcd that a hub may be told to use. */
export function etcdKeyOf({ name, generation, endpoints }: SitePool): string {
  return JSON.stringify([name, generation, endpoints]);
}

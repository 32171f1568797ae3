import { pause } from "../base/time.js";
import type { Catalog } from "./catalog.js";
import type { View } from "./view.js";

/** Each view's record stays in memory, at about a kilobyte. */
const MOST_VIEWS = 20_000;
/** Every pod that ever ran leaves one, and an old one has nothing left to correct. */
const MOST_ABSENCES = 1_000;
/** What the disk refused is held in memory until it recovers. */
const MOST_UNSAVED_BYTES = 64 * 1024 * 1024;

const CHECK_MS = 1_000;
/** Where nothing is kept, a listed view waits this long for the watch that usually follows. */
const UNWATCHED_MS = 16_000;

/** Drops views until `signal` aborts. With no `maxBytes`, only the watched ones stay. */
export async function keepWithinLimits(
  catalog: Catalog,
  maxBytes: number | undefined,
  watched: ReadonlyMap<View, unknown>,
  signal: AbortSignal,
): Promise<void> {
  // The limit may be lower than in the last run.
  let hasGrown = true;
  let watchedBefore = 0;
  const unsubscribe = catalog.changed.add(() => {
    hasGrown = true;
  });
  const isWatched = (view: View): boolean => watched.has(view);
  for (await pause(CHECK_MS, signal); !signal.aborted; await pause(CHECK_MS, signal)) {
    if (!hasGrown && watched.size === watchedBefore && maxBytes !== undefined) continue;
    [hasGrown, watchedBefore] = [false, watched.size];
    const unwanted =
      maxBytes === undefined
        ? catalog.all().filter((view) => Date.now() - view.record.usedAt > UNWATCHED_MS)
        : chooseEvictions(catalog.all(), maxBytes, isWatched);
    // A view may gain a watcher while those before it are erased.
    for (const view of unwanted) if (!isWatched(view)) await catalog.drop(view);
  }
  unsubscribe();
}

/** The views to drop so that the rest fit: the least recently used, and never kubelet's or a watched one. */
export function chooseEvictions(views: View[], maxBytes: number, isWatched: (view: View) => boolean): View[] {
  const evicted = new Set<View>();
  const trim = (members: View[], weigh: (view: View) => number, limit: number): void => {
    const kept = members.filter((view) => !evicted.has(view));
    let excess = kept.reduce((sum, view) => sum + weigh(view), 0) - limit;
    if (excess <= 0) return;
    for (const view of kept.sort((a, b) => a.record.usedAt - b.record.usedAt)) {
      if (excess <= 0) return;
      if ((view.record.pinned && !view.record.absence) || isWatched(view) || weigh(view) === 0) continue;
      evicted.add(view);
      excess -= weigh(view);
    }
  };
  trim(views, (view) => (view.record.absence ? 1 : 0), MOST_ABSENCES);
  trim(views, (view) => (view.unwritten === "failed" ? view.record.bytes : 0), MOST_UNSAVED_BYTES);
  trim(views, (view) => view.record.bytes, maxBytes);
  trim(views, () => 1, MOST_VIEWS);
  return [...evicted];
}

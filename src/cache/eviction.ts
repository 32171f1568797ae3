import type { View } from "./view.js";

/** Each view's record stays in memory, at about a kilobyte. */
const MOST_VIEWS = 20_000;
/** Every pod that ever ran leaves one, and an old one has nothing left to correct. */
const MOST_ABSENCES = 1_000;
/** What the disk refused is held in memory until it recovers. */
const MOST_UNSAVED_BYTES = 64 * 1024 * 1024;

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

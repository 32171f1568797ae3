import type { ChangeEvent } from "../../cache/index.js";
import type { Change, Codec, RawObject } from "../../kube/index.js";

/** An object as one watcher sees it, after its selectors and filters; nothing if it does not. */
export type Projection = (item: RawObject) => RawObject | undefined;

/**
 * Converts an event of the whole view for a watcher that sees only part of it. As on the server, an object that starts
 * to match is `ADDED`, and one that stops is `DELETED`.
 */
export function projectEvent(
  event: ChangeEvent,
  project: Projection,
  codec: Codec,
): { type: Change; item: RawObject } | undefined {
  const { type, item, previous } = event;
  const seen = project(item);
  if (type === "DELETED" && seen) return { type, item: seen };
  if (type === "ADDED") return seen && { type, item: seen };
  const seenBefore = previous === "unknown" ? item : previous && project(previous);
  if (seen) return { type: seenBefore ? "MODIFIED" : "ADDED", item: seen };
  if (!seenBefore || (type === "DELETED" && previous === "unknown")) return undefined;
  return { type: "DELETED", item: codec.withVersion(seenBefore, String(event.version)) };
}

import type { ChangeEvent } from "../../cache/index.js";
import type { Change, Codec, RawObject } from "../../kube/index.js";

/** An object as one watcher sees it, after its selectors and filters; nothing if it does not. */
export type Projection = (item: RawObject) => RawObject | undefined;

/** What an event of the whole view means to a watcher of part of it. Objects enter and leave as on the server. */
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

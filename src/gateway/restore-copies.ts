/**
 * Fetches the bases for a watch that has none, as after a restart or at another replica. The hub holds each object that
 * has not changed since the watch's start, so a list in the cloud finds them at no cost to the link.
 */
import { Mutex, withinTime } from "../base/index.js";
import { codecFor, keyOf } from "../kube/index.js";
import type { WatchCall } from "./answer-watch.js";

/** The list of a view that is too large for this is given up, so that the other hubs get their turn. */
const LIMIT_MS = 10_000;
/** Every hub's watches lose their bases at once, so the lists take turns. Each watch waits here at most once. */
const oneAtATime = new Mutex();
/** A node's lists wait for each other first, so one with many watches holds only one place in that line. */
const lastOfNode = new Map<string, Promise<void>>();

/** It never rejects. Without it, the first change of each object is only compressed. */
export async function restoreCopies(call: WatchCall, isCurrent: () => boolean): Promise<void> {
  const { copies, copy, from, encoding } = call;
  const restore = async (signal: AbortSignal): Promise<void> => {
    if (!copy || !isCurrent() || !copies.hasRoom) return;
    const { status, body } = await call.list(signal);
    if (status !== 200) return void body.destroy();
    const reader = codecFor(encoding).listReader();
    for await (const chunk of body) {
      if (!isCurrent() || !copies.hasRoom) return;
      for (const item of reader.push(chunk))
        if (item.version <= from && !copy.objects.has(keyOf(item))) copies.set(copy, item);
    }
    copies.restorations++;
  };
  const turn = (lastOfNode.get(call.node) ?? Promise.resolve())
    .then(() => oneAtATime.run(() => withinTime(LIMIT_MS, call.signal, restore)))
    .catch(() => {});
  lastOfNode.set(call.node, turn);
  await turn;
  if (lastOfNode.get(call.node) === turn) lastOfNode.delete(call.node);
}

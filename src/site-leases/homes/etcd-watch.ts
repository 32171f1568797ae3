/** Follows the site Leases in etcd, and resumes at another voter when its own goes silent. */
import { Notifier, sleep } from "../../base/index.js";
import type { Entry } from "../../coordinator/index.js";
import type { LeaseEvent } from "../contract.js";
import type { Head, Layout, Life, StoredLease } from "./etcd-layout.js";
import type { Snapshot } from "./etcd-reader.js";
import { expired, withVersion } from "./leases.js";

/** A watcher that is further behind gets 410. */
const MAX_QUEUED_ENTRIES = 2_048;
const CHECK_MS = 1_000;
const RESUME_PAUSE_MS = 100;

export async function* watchEtcd(
  layout: Layout,
  read: () => Promise<Snapshot>,
  from: string,
  signal: AbortSignal,
): AsyncGenerator<LeaseEvent> {
  for (let version = Number(from); !signal.aborted; await sleep(RESUME_PAUSE_MS, signal)) {
    const snapshot = await read();
    const start = revisionOf(version, snapshot);
    if (start === undefined) throw expired(from);
    for await (const entries of revisionsAfter(start, layout, snapshot, signal)) {
      const change = entries && changeIn(entries, layout, snapshot.life);
      if (!change) throw expired(version);
      version = change.version;
      if (change.event) yield change.event;
    }
  }
}

/** Undefined for a version that is not in this store's past, such as one that a restore has undone. */
function revisionOf(version: number, { life, head, revision }: Snapshot): number | undefined {
  // The last write may be long ago, and compacted.
  if (version === head.version) return revision;
  const range = life.ranges.find(({ base, last = head.revision }) => version > base && version <= base + last);
  return range && Number.isInteger(version) ? version - range.base : undefined;
}

/** Yields each revision's entries, or undefined at a gap. It ends when the voter fails. */
async function* revisionsAfter(
  start: number,
  layout: Layout,
  { voter }: Snapshot,
  signal: AbortSignal,
): AsyncGenerator<Entry[] | undefined> {
  const [queue, arrived, stopping] = [[] as Entry[], new Notifier(), new AbortController()];
  let end: "gap" | "failure" | undefined;
  const receive = (entries: Entry[]): void => {
    if (queue.length + entries.length > MAX_QUEUED_ENTRIES) end = "gap";
    if (!end) queue.push(...entries);
    arrived.notify();
  };
  voter.etcd.watch(layout.helpers.keysUnder(layout.root), start, receive, stopping.signal).catch((error) => {
    end ??= /compacted/.test(String(error)) ? "gap" : "failure";
    arrived.notify();
  });
  try {
    while (!signal.aborted) {
      const count = queue.findIndex(({ revision }) => revision !== queue[0]?.revision);
      if (queue.length > 0) yield queue.splice(0, count < 0 ? queue.length : count);
      else if (end === "gap") yield undefined;
      else if (end || !voter.isAnswering) return;
      else await arrived.next(signal, CHECK_MS);
    }
  } finally {
    stopping.abort();
  }
}

/** Undefined for a change that no hub made, or that begins another life. */
function changeIn(entries: Entry[], layout: Layout, life: Life): { version: number; event?: LeaseEvent } | undefined {
  const at = (key: string): Entry | undefined => entries.find((entry) => entry.key === key);
  const head = layout.decode<Head>(at(layout.head));
  if (!head || (at(layout.life) && layout.decode<Life>(at(layout.life))?.id !== life.id)) return undefined;
  const version = head.base + (entries[0] as Entry).revision;
  if (!head.type) return { version };
  const lease =
    head.deleted ?? layout.decode<StoredLease>(entries.find(({ key }) => key.startsWith(layout.leases)))?.lease;
  return lease && { version, event: { type: head.type, lease: withVersion(lease, version) } };
}

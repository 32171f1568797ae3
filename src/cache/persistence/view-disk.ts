import { randomBytes } from "node:crypto";
import { messageOf } from "../../base/index.js";
import { keyOf, type RawObject } from "../../kube/index.js";
import type { Store, Write } from "../../storage/index.js";
import { Slabs } from "../views/object-memory.js";
import {
  decodeItem,
  encodeItem,
  encodeRecord,
  GARBAGE_PREFIX,
  objectPrefix,
  tally,
  type ViewRecord,
} from "../views/view-record.js";
import { noteOf } from "./losses.js";

/** A batch is held in memory about three times while it is written, so a larger change goes in steps. */
export const MAX_BATCH_BYTES = 1024 * 1024;
/** The steps of a whole view are smaller still, so that their copies die young and are freed at once. */
const STEP_BYTES = 128 * 1024;
const MARK = Buffer.alloc(0);

/** Where a view's records lie. */
export interface Placement {
  store: Store;
  generation: string;
}

/** An object's new state by its key; nothing if it is gone. */
export type Changes = Map<string, RawObject | undefined>;

export function newGeneration(): string {
  return randomBytes(9).toString("base64url");
}

/** A view's key, and what to do if a slow disk refuses its record later. */
export type Target = Pick<Write, "key" | "onLateFailure">;

function recordWrite(target: Target, record: ViewRecord): Write {
  return { ...target, value: encodeRecord(record), note: noteOf(record) };
}

/** The changes and the record that describes their result go into one batch. */
export function writeChanges(store: Store, target: Target, record: ViewRecord, changes: Changes): Promise<void> {
  const prefix = objectPrefix(record.generation);
  const objects = [...changes].map(([place, item]) => ({ key: prefix + place, value: item && encodeItem(item) }));
  return store.write([...objects, recordWrite(target, record)]);
}

/** Writes a whole new generation, and only then makes it the view: a kill at any moment leaves the old or the new. */
export async function writeWhole(
  store: Store,
  target: Target,
  record: ViewRecord,
  items: Iterable<RawObject>,
  old: Placement | undefined,
): Promise<void> {
  const [prefix, garbageKey] = [objectPrefix(record.generation), GARBAGE_PREFIX + record.generation];
  let batch: Write[] = [];
  let bytes = 0;
  // Once only: in every step it would make LevelDB rewrite all the steps before.
  let mark = [garbageMark(record.generation)];
  for (const item of items) {
    batch.push({ key: prefix + keyOf(item), value: encodeItem(item) });
    bytes += item.raw.length;
    if (bytes < (record.bytes > MAX_BATCH_BYTES ? STEP_BYTES : Infinity)) continue;
    await store.write([...batch, ...mark]);
    [batch, bytes, mark] = [[], 0, []];
  }
  batch.push(recordWrite(target, record), { key: garbageKey });
  if (old?.store === store) batch.push(lastingMark(old));
  const isTried = store.writable;
  await store.write(batch).catch((error) => {
    // It may be there all the same, if only its sync failed.
    if (isTried) store.defer([garbageMark(record.generation)]);
    throw error;
  });
  if (!old) return;
  // The view is safe by now. What a failure leaves behind is found again at the next start.
  await (old.store === store ? collectGarbage(old) : eraseView(target.key, old)).catch(() => {});
}

/** Objects that are so marked are removed at the next start, if not before. */
export function garbageMark(generation: string): Write {
  return { key: GARBAGE_PREFIX + generation, value: MARK };
}

/** For a generation that its view has left. No one else would mark it after a late failure. */
function lastingMark({ store, generation }: Placement): Write {
  return { ...garbageMark(generation), onLateFailure: () => store.defer([garbageMark(generation)]) };
}

export async function markedGenerations(store: Store): Promise<Set<string>> {
  const marked = new Set<string>();
  await store.scan(GARBAGE_PREFIX, (key) => marked.add(key.slice(GARBAGE_PREFIX.length)));
  return marked;
}

export async function eraseView(key: string, place: Placement, onLateFailure?: () => void): Promise<void> {
  await place.store.write([{ key, onLateFailure }, lastingMark(place)]);
  await collectGarbage(place);
}

export function collectGarbage({ store, generation }: Placement): Promise<void> {
  const cleared = store.clear(objectPrefix(generation));
  return store.unlessSlow(cleared.then(() => store.write([{ key: GARBAGE_PREFIX + generation }])));
}

/** The objects were read, and are not what was written. Any other failure of a read may pass. */
export class ViewDamage extends Error {}

/** Throws unless the objects are exactly those that the record counted: LevelDB skips damage in silence. */
export async function readItems(store: Pick<Store, "scan">, record: ViewRecord): Promise<Map<string, RawObject>> {
  const items = new Map<string, RawObject>();
  const totals = { count: 0, bytes: 0, digest: 0 };
  const prefix = objectPrefix(record.generation);
  const slabs = new Slabs();
  await store.scan(prefix, (key, value) => {
    if (!value) throw new ViewDamage("an object fails its checksum");
    const place = key.slice(prefix.length);
    try {
      const item = decodeItem(place, value);
      items.set(place, slabs.add(item));
      tally(totals, item, 1);
    } catch (error) {
      throw new ViewDamage(messageOf(error));
    }
  });
  slabs.finish();
  if (totals.count !== record.count || totals.bytes !== record.bytes || totals.digest !== record.digest) {
    throw new ViewDamage(`its ${totals.count} objects are not the ${record.count} that were written`);
  }
  return items;
}

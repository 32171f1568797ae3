/** Reads a store's views into the catalog. It writes nothing, so it works on a disk that cannot be written. */

import { type Findings, isJournalKey, type Store, TABLE_PREFIX, VIEW_PREFIX } from "../../storage/index.js";
import { raiseAccessTime } from "../views/access-time.js";
import type { Catalog } from "../views/catalog.js";
import { decodeRecord, OBJECT_PREFIX, type ViewRecord, viewKey } from "../views/view-record.js";
import { encodeLoss, type Loss, parseLoss } from "./losses.js";
import { garbageMark, markedGenerations } from "./view-disk.js";

export interface Loaded {
  losses: Loss[];
  /** The generations that no view refers to. */
  garbage: string[];
}

/** `outdated` names the records that are not to be served, or is true for all. */
export async function loadStore(
  store: Store,
  catalog: Catalog,
  outdated: Set<string> | true,
  findings: Findings | undefined,
): Promise<Loaded> {
  const losses = [...(findings?.lost.values() ?? [])].flatMap((note) => parseLoss(note) ?? []);
  const unwanted = outdated === true ? [] : [...outdated].filter((key) => store.mayHold(key));
  const garbage = await markedGenerations(store);
  const records: [string, ViewRecord][] = [];
  let mayHaveOrphans = findings !== undefined;
  if (outdated === true) await store.scan(TABLE_PREFIX, (key) => isJournalKey(key) || unwanted.push(key));
  await store.scan(VIEW_PREFIX, (key, value) => {
    const record = value && decodeRecord(value);
    // A view under a key that does not match its query could never be replaced.
    const isHealthy = record && viewKey(record.spec) === key;
    if (isHealthy) records.push([key, record]);
    else unwanted.push(key);
    mayHaveOrphans ||= !isHealthy;
  });
  if (mayHaveOrphans) await store.scan(OBJECT_PREFIX, (key) => garbage.add(key.split("/", 2)[1] ?? ""));

  for (const [key, record] of records) {
    const isOutdated = outdated === true || outdated.has(key);
    if (!isOutdated && catalog.adopt(key, record, store)) {
      garbage.delete(record.generation);
      store.annotate(key, () => encodeLoss(record));
      raiseAccessTime(record.usedAt);
      continue;
    }
    unwanted.push(key);
    garbage.add(record.generation);
    if (isOutdated) losses.push(record);
  }
  store.defer([...unwanted.map((key) => ({ key })), ...[...garbage].map(garbageMark)]);
  return { losses, garbage: [...garbage] };
}

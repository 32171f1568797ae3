import { matcherFor, placeFits, queryForName, type RawObject } from "../../kube/index.js";
import type { Changes } from "../persistence/view-disk.js";
import { nodePrincipal } from "../principal.js";
import type { Catalog } from "../views/catalog.js";
import type { View } from "../views/view.js";
import { provesAbsence } from "./loaded-view.js";

/** The views that are made here name their list's readers after this. No User-Agent gives a name with a slash. */
const KEPT_FOR = "departed/";
/** For one identity and resource. An offline list may have to read them all. */
const MAX_KEPT = 200;

/** Whether the client has seen what this view holds, in it or in the list that the object has left. */
export function wasShownTo(view: View, client: string): boolean {
  return view.wasGivenTo(client) || view.wasGivenTo(KEPT_FOR + client);
}

/**
 * When an object leaves a selector, that view forgets it, and an older view would bring back an earlier state than
 * clients were given. So its last state is kept as a single, while there is such a view.
 */
export async function keepDeparted(catalog: Catalog, list: View, changes: Changes, undo: Changes): Promise<void> {
  const { spec, representation, listEnvelope } = list.record;
  const departed: RawObject[] = [];
  for (const [key, before] of undo) if (before && !changes.get(key)) departed.push(before);
  // With no matcher, the list could not say that the kept state is over.
  if (departed.length === 0 || provesAbsence(list.record) || !matcherFor(spec.query, representation)) return;

  const views = catalog.about(spec.identity, spec.query);
  const others = views.filter(({ record }) => !record.spec.single || record.tombstone);
  const matters = (version: number, place: Pick<RawObject, "namespace" | "name">): boolean =>
    others.some(({ record }) => record.checkpoint < version && placeFits(record.spec.query, place));
  const readers = list.record.clients.map((client) => ({
    ...nodePrincipal(KEPT_FOR + client),
    identity: spec.identity,
  }));
  const wanted = departed.filter((item) => matters(item.version, item)).slice(-MAX_KEPT);

  const oldest = others.reduce((lowest, { record }) => Math.min(lowest, record.checkpoint), Infinity);
  const spent = views
    .filter((view) => view.record.clients.every((client) => client.startsWith(KEPT_FOR)))
    .sort((a, b) => b.record.checkpoint - a.record.checkpoint)
    .filter(({ record }, rank) => record.checkpoint <= oldest || rank + wanted.length >= MAX_KEPT);
  await Promise.all([
    ...spent.map((view) => catalog.drop(view)),
    ...wanted.map(async (item) => {
      const query = queryForName(spec.query, item.namespace, item.name);
      const single = await catalog.ensure({ identity: spec.identity, query, asked: representation, single: true });
      if (single.record.tombstone?.uid === item.uid) return;
      for (const reader of readers) {
        if (single.record.checkpoint >= item.version) await single.use(reader);
        else await single.replace(reader, { representation, listEnvelope, checkpoint: item.version }, [item]);
      }
    }),
  ]);
}

import { keyMatches, matcherFor, type RawObject } from "../../kube/index.js";
import { nodePrincipal } from "../principal.js";
import type { Catalog } from "../views/catalog.js";
import type { Changes } from "../views/objects.js";
import type { View } from "../views/view.js";
import { singleSpec } from "../views/view-record.js";
import { provesAbsence } from "./loaded-view.js";

/** Prefixes the list's client names in the views that are made here. No User-Agent gives a name with a slash. */
const READER_PREFIX = "departed/";
/** The limit for one identity and resource. An offline list may have to read all of these views. */
const MAX_DEPARTED_VIEWS = 200;

/** Whether the client has seen this view's object, either here or in the list that the object has left. */
export function wasShownTo(view: View, client: string): boolean {
  return view.wasGivenTo(client) || view.wasGivenTo(READER_PREFIX + client);
}

/**
 * When an object leaves a selector, that list forgets it, and an older view could then serve an earlier state than
 * clients were given. So its last state is kept in a single-object view for as long as such an older view exists.
 */
export async function keepDeparted(catalog: Catalog, list: View, changes: Changes, undo: Changes): Promise<void> {
  const { spec, representation, listEnvelope } = list.record;
  const departed: RawObject[] = [];
  for (const [key, before] of undo) if (before && !changes.get(key)) departed.push(before);
  // Without a matcher, the list could not show that the kept state is outdated.
  if (departed.length === 0 || provesAbsence(list.record) || !matcherFor(spec.query, representation)) return;

  const views = catalog.about(spec.identity, spec.query);
  const others = views.filter(({ record }) => !record.spec.single || record.tombstone);
  const matters = (version: number, place: Pick<RawObject, "namespace" | "name">): boolean =>
    others.some(({ record }) => record.checkpoint < version && keyMatches(record.spec.query, place));
  const readers = list.record.clients.map((client) => ({
    ...nodePrincipal(READER_PREFIX + client),
    identity: spec.identity,
  }));
  const wanted = departed.filter((item) => matters(item.version, item)).slice(-MAX_DEPARTED_VIEWS);

  const oldest = others.reduce((lowest, { record }) => Math.min(lowest, record.checkpoint), Infinity);
  const obsolete = views
    .filter((view) => view.record.clients.every((client) => client.startsWith(READER_PREFIX)))
    .sort((a, b) => b.record.checkpoint - a.record.checkpoint)
    .filter(({ record }, rank) => record.checkpoint <= oldest || rank + wanted.length >= MAX_DEPARTED_VIEWS);
  await Promise.all([
    ...obsolete.map((view) => catalog.drop(view)),
    ...wanted.map(async (item) => {
      const single = await catalog.ensure(singleSpec(spec.identity, spec.query, item, representation));
      if (single.record.tombstone?.uid === item.uid) return;
      for (const reader of readers) {
        if (single.record.checkpoint >= item.version) await single.use(reader);
        else await single.replace(reader, { representation, listEnvelope, checkpoint: item.version }, [item]);
      }
    }),
  ]);
}

import { type GetRead, keyMatches, keyOf, type RawObject } from "../../kube/index.js";
import { wasShownTo } from "../consistency/departures.js";
import { impliedTombstone, loadViews, provesAbsence } from "../consistency/loaded-view.js";
import type { Principal } from "../principal.js";
import type { ReadonlyCatalog } from "../views/catalog.js";
import type { View } from "../views/view.js";

export type CachedObject = { kind: "present"; view: View; item: RawObject } | { kind: "gone"; view: View };

/** The identity's newest state of an object. Undefined if it is unknown, or if this client has seen a newer one. */
export async function readCachedObject(
  catalog: ReadonlyCatalog,
  principal: Principal,
  read: GetRead,
): Promise<CachedObject | undefined> {
  const place = { namespace: read.query.namespace, name: read.name };
  const views = catalog.about(principal.identity, read.query, read.name);
  const fitting = views.filter(({ record }) => keyMatches(record.spec.query, place));
  const loadedViews = await loadViews(fitting);
  if (fitting.some((view) => view.isUnreadable)) return undefined;
  const holders: { view: View; item: RawObject }[] = [];
  const lacking: View[] = [];
  for (const { view, objects } of loadedViews) {
    const item = objects.get(keyOf(place));
    if (item) holders.push({ view, item });
    else lacking.push(view);
  }
  const rank = ({ record }: View): number =>
    record.spec.query.version === read.query.version ? read.representations.indexOf(record.representation) : -1;
  holders.sort(
    (a, b) =>
      b.item.version - a.item.version ||
      rank(a.view) - rank(b.view) ||
      b.view.record.confirmedAt - a.view.record.confirmedAt,
  );
  const [newest] = holders;
  const proof = lacking.find(({ record }) =>
    newest
      ? impliedTombstone(newest.item, newest.view.record.representation, record) === "gone"
      : provesAbsence(record),
  );
  if (proof) {
    const changedSince = lacking.some(
      ({ record }) => record.tombstone?.kind === "changed" && record.checkpoint > proof.record.checkpoint,
    );
    return changedSince ? undefined : { kind: "gone", view: proof };
  }
  const best = holders.find(({ view }) => rank(view) >= 0);
  if (!best) return undefined;
  const newerViews = [
    ...holders.filter(({ item }) => item.version > best.item.version).map(({ view }) => view),
    ...lacking.filter(({ record }) => impliedTombstone(best.item, best.view.record.representation, record)),
  ];
  // A newer state that another client read in another representation must not block this client.
  const outdated = newerViews.some((view) => wasShownTo(view, principal.client));
  return outdated ? undefined : { kind: "present", ...best };
}

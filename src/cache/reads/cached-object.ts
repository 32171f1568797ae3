import { type Item, keyOf, placeFits, type GetRead } from "../../kube/index.js";
import type { Asker } from "../principal.js";
import type { Catalog } from "../views/catalog.js";
import { wasShownTo } from "../consistency/departures.js";
import type { View } from "../views/view.js";
import { provesAbsence, summon, verdictOn } from "../consistency/loaded-view.js";

export type RecalledObject = { is: "present"; view: View; item: Item } | { is: "gone"; view: View };

/** The identity's newest of an object, in a form that fits. Nothing if unknown, or if this client saw a newer one. */
export async function recallObject(catalog: Catalog, asker: Asker, read: GetRead): Promise<RecalledObject | undefined> {
  const place = { namespace: read.query.namespace, name: read.name };
  const views = catalog.about(asker.identity, read.query, read.name);
  const fitting = views.filter(({ record }) => placeFits(record.spec.query, place));
  const witnesses = await summon(fitting);
  if (fitting.some((view) => view.isUnreadable)) return undefined;
  const holders: { view: View; item: Item }[] = [];
  const lacking: View[] = [];
  for (const { view, objects } of witnesses) {
    const item = objects.get(keyOf(place));
    if (item) holders.push({ view, item });
    else lacking.push(view);
  }
  const rank = ({ record }: View): number =>
    record.spec.query.version === read.query.version ? read.forms.indexOf(record.form) : -1;
  holders.sort(
    (a, b) =>
      b.item.version - a.item.version ||
      rank(a.view) - rank(b.view) ||
      b.view.record.confirmedAt - a.view.record.confirmedAt,
  );
  const [newest] = holders;
  const proof = lacking.find(({ record }) =>
    newest ? verdictOn(newest.item, newest.view.record.form, record) === "gone" : provesAbsence(record),
  );
  if (proof) {
    const changedSince = lacking.some(
      ({ record }) => record.absence?.is === "changed" && record.checkpoint > proof.record.checkpoint,
    );
    return changedSince ? undefined : { is: "gone", view: proof };
  }
  const best = holders.find(({ view }) => rank(view) >= 0);
  if (!best) return undefined;
  const knowBetter = [
    ...holders.filter(({ item }) => item.version > best.item.version).map(({ view }) => view),
    ...lacking.filter(({ record }) => verdictOn(best.item, best.view.record.form, record)),
  ];
  // What another program read in another form must not take away what this one read.
  const outdated = knowBetter.some((view) => wasShownTo(view, asker.client));
  return outdated ? undefined : { is: "present", ...best };
}

import { type Item, keyOf, type Shell, type Form, placeFits, nameIn, queryForName, type ResourceType } from "../../kube/index.js";
import { type Asker, isKubelet } from "../principal.js";
import type { Catalog } from "./catalog.js";
import { keepDeparted } from "../consistency/departures.js";
import type { Listing } from "../source/source.js";
import type { View } from "./view.js";
import type { Changes } from "../persistence/view-disk.js";
import type { Absence, ViewSpec } from "./view-record.js";
import { provesAbsence, summon } from "../consistency/loaded-view.js";

export interface Place extends ResourceType {
  namespace: string;
  name: string;
}

/** An absence has no form, so all of them are kept under this one. */
const ABSENCE_FORM = "json";
/** Up to this many changes are looked up one by one for less than it costs to go through a resource's views. */
const FEW_CHANGES = 100;

/** Keeps what GETs and writes show of single objects, for as long as no list shows the same. */
export class Singles {
  constructor(private readonly catalog: Catalog) {
    catalog.changed.add((view, changes, undo) => {
      if (view.record.spec.single) return;
      this.dropSuperseded(view, changes, undo);
      void keepDeparted(catalog, view, changes, undo);
    });
  }

  /** The newest version of this resource that the identity has seen near `place`. The cloud is at least there. */
  highWater(identity: string, place: Place): number {
    const views = this.catalog.about(identity, place, place.name);
    return views.reduce((highest, { record }) => Math.max(highest, record.checkpoint), 0);
  }

  async noteObject(
    asker: Asker,
    type: ResourceType,
    form: Form,
    shell: Shell,
    item: Item,
    lazy = false,
  ): Promise<void> {
    const listed = this.catalog.about(asker.identity, type, item.name).find((view) => {
      const { spec, pinned } = view.record;
      if (spec.single || view.record.form !== form || spec.query.version !== type.version) return false;
      return (pinned || !isKubelet(asker)) && view.peek()?.get(keyOf(item))?.raw.equals(item.raw);
    });
    if (listed) return listed.use(asker);
    const query = queryForName(type, item.namespace, item.name);
    const view = await this.catalog.ensure({ identity: asker.identity, query, asked: form, single: true });
    await view.replace(asker, { form, shell, checkpoint: item.version }, [item], lazy);
  }

  /** Every version up to `upTo`, and every one with the absence's UID, is no longer the object's state. */
  async noteAbsence(asker: Asker, place: Place, absence: Absence, upTo: number): Promise<void> {
    const query = queryForName(place, place.namespace, place.name);
    const view = await this.catalog.ensure({ identity: asker.identity, query, asked: ABSENCE_FORM, single: true });
    const held = view.peek()?.get(keyOf(place));
    const checkpoint = held && held.uid === absence.uid ? Math.max(upTo, held.version) : upTo;
    // A client may poll for a missing object. That must reach the disk only if the disk says otherwise.
    const near = this.catalog.about(asker.identity, place, place.name);
    const isHeld = (await summon(near)).some(({ objects }) => objects.get(keyOf(place)));
    const isNews = absence.is !== view.record.absence?.is || isHeld || near.some((other) => other.isUnreadable);
    const state = { form: ABSENCE_FORM, shell: { apiVersion: "", kind: "" }, checkpoint, absence } as const;
    await view.replace(asker, state, [], !isNews);
    const outdated = this.singlesAt(asker.identity, place).filter(
      ({ record }) => absence.is === "gone" && !record.absence && record.checkpoint <= checkpoint,
    );
    await Promise.all(outdated.map((single) => this.catalog.drop(single)));
  }

  /** Keeps what the pages of an unfinished list showed beyond the identity's views. */
  async notePages(asker: Asker, spec: ViewSpec, { items, ...state }: Listing): Promise<void> {
    const held = this.catalog
      .about(asker.identity, spec.query)
      .filter(({ record }) => !record.spec.single || nameIn(record.spec.query));
    const oldest = held.reduce((lowest, { record }) => Math.min(lowest, record.checkpoint), Infinity);
    const newer = items.filter((item) => item.version > oldest);
    if (newer.length === 0) return;
    await (await this.catalog.ensure({ ...spec, single: true })).replace(asker, state, newer);
  }

  async forgetPages(spec: ViewSpec): Promise<void> {
    const pages = nameIn(spec.query) ? undefined : this.catalog.find({ ...spec, single: true });
    if (pages && pages.record.checkpoint <= (this.catalog.find(spec)?.record.checkpoint ?? 0))
      await this.catalog.drop(pages);
  }

  private singlesAt(identity: string, place: Place): View[] {
    const views = this.catalog.about(identity, place, place.name);
    return views.filter(
      ({ record }) => record.spec.single && nameIn(record.spec.query) && placeFits(record.spec.query, place),
    );
  }

  private dropSuperseded(list: View, changes: Changes, undo: Changes): void {
    const { spec, form, pinned, checkpoint } = list.record;
    const { group, version, resource } = spec.query;
    // A whole list is looked through only if there is a single to find.
    const isFutile =
      changes.size > FEW_CHANGES &&
      !this.catalog.about(spec.identity, spec.query).some(({ record }) => record.spec.single);
    if (isFutile) return;
    for (const [key, item] of changes) {
      const [namespace = "", name = ""] = key.split("/");
      for (const single of this.singlesAt(spec.identity, { group, version, resource, namespace, name })) {
        const { record } = single;
        if (record.absence || record.checkpoint > (item?.version ?? checkpoint)) continue;
        const isLastSeen = !item && !provesAbsence(list.record) && record.checkpoint > (undo.get(key)?.version ?? 0);
        // The object may only have left the selector, and an older list or 404 still needs correcting.
        const isOlder = ({ record: other }: View): boolean =>
          (!other.spec.single || !!other.absence) && other.checkpoint < record.checkpoint;
        if (isLastSeen && this.catalog.about(spec.identity, spec.query, name).some(isOlder)) continue;
        const sameForm = record.form === form && record.spec.query.version === spec.query.version;
        const sameReaders = (pinned || !record.pinned) && record.clients.every((client) => list.wasGivenTo(client));
        if (!item || (sameForm && sameReaders)) void this.catalog.drop(single);
      }
    }
  }
}

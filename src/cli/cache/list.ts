import { age, count, safeJson, size, table } from "../../base/index.js";
import { type StoredTableRecord, type StoredView, selectsRecord, selectsView } from "../../cache/index.js";
import { formatFieldTerm, formatLabelTerm, groupResource } from "../../kube/index.js";
import { type CacheRequest, warnOfDamage, withSnapshot } from "./request.js";

/** This much of an identity's hash is enough to tell identities apart. */
const IDENTITY_LENGTH = 9;

export function list(request: CacheRequest): Promise<number> {
  return withSnapshot(request, async (snapshot, selection) => {
    const views = snapshot.views.filter(({ record }) => selectsView(selection, record));
    const records = snapshot.records.filter((record) => selectsRecord(selection, record));
    const listing = listingOf(views, records);
    warnOfDamage(snapshot);
    process.stdout.write(request.settings.json ? safeJson(listing) : describeListing(listing));
    return 0;
  });
}

/** The result is printed by `--json`, so its field names are public. `shelves` lists the tables. */
export function listingOf(views: StoredView[], records: StoredTableRecord[]) {
  const tables = new Map<string, { name: string; records: number; bytes: number }>();
  for (const { table: name, bytes } of records) {
    const before = tables.get(name) ?? { records: 0, bytes: 0 };
    tables.set(name, { name, records: before.records + 1, bytes: before.bytes + bytes });
  }
  const sortKey = (view: ReturnType<typeof summaryOf>): string => `${view.resource} ${view.namespace} ${view.selector}`;
  return {
    views: views.map(summaryOf).sort((a, b) => (sortKey(a) < sortKey(b) ? -1 : 1)),
    shelves: [...tables.values()],
  };
}

function summaryOf({ store, record }: StoredView) {
  const { query, identity, single } = record.spec;
  return {
    resource: groupResource(query),
    namespace: query.namespace,
    selector: [...query.labels.map(formatLabelTerm), ...query.fields.map(formatFieldTerm)].join(","),
    read: record.tombstone?.kind ?? (single ? "get" : "list"),
    form: record.representation,
    objects: record.count,
    bytes: record.bytes,
    resourceVersion: String(record.checkpoint),
    confirmed: new Date(record.confirmedAt),
    identity,
    clients: record.clients,
    store,
  };
}

export function describeListing({ views, shelves }: ReturnType<typeof listingOf>): string {
  const head = ["RESOURCE", "NAMESPACE", "SELECTOR", "READ", "FORM", "OBJECTS", "SIZE", "AGE", "IDENTITY", "CLIENTS"];
  const rows = views.map((view) => [
    view.resource,
    view.namespace || "-",
    view.selector || "-",
    view.read,
    view.form,
    view.objects,
    size(view.bytes),
    age(view.confirmed),
    view.identity.slice(0, IDENTITY_LENGTH),
    view.clients.join(","),
  ]);
  const others = shelves.map(({ name, records, bytes }) => [name, records, size(bytes)]);
  const [objects, bytes] = [
    views.reduce((sum, view) => sum + view.objects, 0),
    views.reduce((sum, view) => sum + view.bytes, 0),
  ];
  return [
    rows.length > 0 && table([head, ...rows]),
    others.length > 0 && table([["OTHER RECORDS", "COUNT", "SIZE"], ...others]),
    `${count(objects, "object")} in ${count(views.length, "view")}, ${size(bytes)}\n`,
  ]
    .filter(Boolean)
    .join("\n");
}

/** Which views and records a person means by a resource, a namespace and a name. */
import { groupResource, nameIn } from "../../kube/index.js";
import { JOURNAL_TABLE } from "../../storage/index.js";
import { isOutdatedBy } from "../persistence/losses.js";
import type { ViewRecord } from "../views/view-record.js";
import type { Snapshot, StoredTableRecord, StoredView } from "./snapshot.js";

/** An empty field selects everything. */
export interface Selection {
  /** As `groupResource` gives it, or `TOKENS`. */
  resource: string;
  namespace: string;
  name: string;
  client: string;
}

/** As `--no-cache-resources` names them. */
export const TOKENS = "serviceaccounts/token";
/** These tables hold undelivered writes and the hub's own state, and nothing that a client has read. */
const NEVER_PURGED = [JOURNAL_TABLE, "outbox", "cluster", "pool", "link-history-1", "drill-v1"];
/** The table of objects imported from YurtHub. Its keys are RESOURCE/NAMESPACE/NAME. */
export const IMPORT_TABLE = "yurthub-v1";

const overlaps = (wanted: string, held: string | undefined): boolean => !wanted || !held || wanted === held;

/** Whether the view could hold a selected object. */
export function selectsView({ resource, namespace, name, client }: Selection, { spec, clients }: ViewRecord): boolean {
  return (
    (!resource || groupResource(spec.query) === resource) &&
    overlaps(namespace, spec.query.namespace) &&
    overlaps(name, nameIn(spec.query)) &&
    (!client || clients.includes(client))
  );
}

export function selectsRecord(
  { resource, namespace, name, client }: Selection,
  { key, table }: StoredTableRecord,
): boolean {
  if (resource === TOKENS) return table === "tokens";
  if (client) return false;
  if (!resource && !namespace) return true;
  const [, , heldResource, heldNamespace, heldName] = key.split("/");
  return (
    table === IMPORT_TABLE &&
    heldName !== undefined &&
    overlaps(resource.split(".")[0] ?? "", heldResource) &&
    overlaps(namespace, heldNamespace) &&
    overlaps(name, heldName)
  );
}

/** What a purge removes: the selection, and the older views that would answer in its place. */
export function toPurge(
  snapshot: Snapshot,
  selection: Selection,
): { views: StoredView[]; records: StoredTableRecord[] } {
  const scopeOf = ({ spec }: ViewRecord): string => `${spec.identity} ${groupResource(spec.query)}`;
  const selected = new Map<string, ViewRecord[]>();
  for (const { record } of snapshot.views) {
    if (!selectsView(selection, record)) continue;
    const scope = selected.get(scopeOf(record)) ?? [];
    selected.set(scopeOf(record), scope);
    scope.push(record);
  }
  const isOutdated = (record: ViewRecord): boolean =>
    selected
      .get(scopeOf(record))
      ?.some(
        (gone) => overlaps(nameIn(gone.spec.query) ?? "", nameIn(record.spec.query)) && isOutdatedBy(gone, record),
      ) ?? false;
  return {
    views: snapshot.views.filter(({ record }) => selectsView(selection, record) || isOutdated(record)),
    records: snapshot.records.filter((held) => !NEVER_PURGED.includes(held.table) && selectsRecord(selection, held)),
  };
}

/** What follows when a view is lost: an older one must not answer in its place. */
import { nameIn, remainder } from "../../kube/index.js";
import { isSpec, type ViewRecord } from "../views/view-record.js";

/** All that must be known of a view once its record is gone. */
export type Loss = Pick<ViewRecord, "spec" | "pinned" | "unchangedSinceVersion"> & { tombstone?: unknown };

/** The note in the write manifest, with format 1's names. */
export function noteOf({ spec, pinned, unchangedSinceVersion, tombstone }: ViewRecord): string {
  return JSON.stringify({ spec, pinned, quietSince: unchangedSinceVersion, absence: tombstone?.kind });
}

export function lossIn(note: string | undefined): Loss | undefined {
  try {
    const { spec, pinned, quietSince, absence } = JSON.parse(note ?? "");
    const isWhole = isSpec(spec) && Number.isFinite(quietSince);
    return isWhole ? { spec, pinned, unchangedSinceVersion: quietSince, tombstone: absence } : undefined;
  } catch {
    return undefined;
  }
}

/** Whether `other`, of the same identity and resource, would now give an older answer than the lost view gave. */
export function isOutdatedBy(loss: Loss, other: ViewRecord): boolean {
  const [lost, held] = [loss.spec.query, other.spec.query];
  if (
    other.checkpoint > loss.unchangedSinceVersion ||
    (other.checkpoint === loss.unchangedSinceVersion && !loss.tombstone)
  )
    return false;
  if (lost.namespace && held.namespace && lost.namespace !== held.namespace) return false;
  // Kubelet never read a view that is not pinned, and one object is not worth the list that a reboot needs.
  if (other.pinned && (!loss.pinned || (loss.spec.single && nameIn(held) === undefined))) return false;
  return loss.spec.single || other.spec.single || Boolean(remainder(held, lost) ?? remainder(lost, held));
}

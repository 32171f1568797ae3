/** The columns that kubectl prints for a Lease. */
import { ageOf, asString, column } from "../../kube/index.js";
import type { Lease } from "../contract.js";

export const COLUMNS = [
  column("Name", "The Lease's name."),
  column("Holder", "Who holds the Lease."),
  column("Age", "The time since the site created it."),
];

export function cellsOf({ metadata, spec }: Lease): string[] {
  return [metadata.name, spec.holderIdentity ?? "", ageOf(asString(metadata.creationTimestamp))];
}

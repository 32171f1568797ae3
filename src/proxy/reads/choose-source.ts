import type { Liveness } from "../../cache/index.js";
import { type Freshness, isTable, type Read } from "../../kube/index.js";

/** What the hub can reach: the cloud, only the pool, or neither. */
export type Reach = "cloud" | "pool" | "none";

export type Choice =
  /** Send the client's own request to the cloud. */
  | "forward"
  /** Bring the view up to date, then serve it. */
  | "refresh"
  /** Serve the live mirror as it is. */
  | "mirror"
  /** Serve what is on disk, marked with its age, or a 503. */
  | "cached";

export function chooseSource(read: Read, reach: Reach, held: Liveness): Choice {
  const { freshness } = read;
  if (reach === "none") return "cached";
  // Only the API server can list at a past version, or issue and follow its own continue tokens.
  const needsServer =
    freshness.need === "exact" || (read.verb === "list" && (read.limit > 0 || read.continueToken !== ""));
  if (reach === "cloud" && read.verb !== "watch" && (needsServer || freshness.need === "latest")) return "forward";
  const continues = read.verb === "list" && read.continueToken !== "";
  const fits = held.kind === "live" && !continues && satisfies(held.checkpoint, freshness, reach);
  // A Table's cells, such as the age, go out of date with no event.
  if (fits && !isTable(read.representations[0])) return "mirror";
  if (read.verb === "get") return reach === "cloud" ? "forward" : "cached";
  return "refresh";
}

function satisfies(checkpoint: number, freshness: Freshness, reach: Reach): boolean {
  if (freshness.need === "exact") return checkpoint === freshness.version;
  if (freshness.need === "notOlderThan") return checkpoint >= freshness.version;
  return freshness.need === "any" || reach === "pool";
}

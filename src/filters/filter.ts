import type { RawObject, Representation, Verb } from "../kube/index.js";
import type { FilterName } from "./names.js";

/** Whose endpoints a Service keeps. */
export type Scope = "node" | "pool";

/** All that filters decide by, at one moment. It is plain data, so that two moments can be compared and stored. */
export interface Facts {
  nodeName: string;
  /** The programs that each filter serves, by the filter's name. One that is off has no entry. */
  clients: Record<string, string[]>;
  /** Where pods reach the hub. Nothing while that port does not serve. */
  hub?: { ip: string; port: number } | undefined;
  /** Empty for a node in no pool, and nothing while unknown. */
  pool?: string | undefined;
  /** The Services that have a topology, by `namespace/name`, and the pool's nodes. Nothing while unknown. */
  topology?: { scopes: Record<string, Scope>; members: string[] } | undefined;
}

/** The facts that cost the link something, and so are followed only while a client needs them. */
export type Need = "pool" | "topology";

export interface Filter {
  name: FilterName;
  /** Its default clients, by User-Agent. */
  clients: string[];
  /** As `groupResource` names them, in version v1. */
  resources: string[];
  verbs: Verb[];
  /** Off in `--working-mode cloud`. */
  edgeOnly?: boolean;
  needs?: Need;
  /** A pure function. Gives the same `item` if unchanged, and nothing to leave it out. */
  apply(item: RawObject, representation: Representation, facts: Facts, resource: string): RawObject | undefined;
}

import type { Emitter } from "../base/index.js";
import type { CredentialMode } from "../cloud/index.js";
import { CALLER_PREFIX } from "../storage/index.js";

export const NODE_IDENTITY = "node";

/** Who a request is from. */
export interface Principal {
  /** Partitions the cache: what one identity read is never served to another. */
  identity: string;
  credentialMode: CredentialMode;
  /** The caller's own `authorization` and impersonation headers. */
  credentials: Record<string, string | string[]>;
  /** The program, from its User-Agent. It labels metrics and selects filters, and grants nothing. */
  client: string;
  /** Limits the memory that its requests use. Kubelet and the hub's own components have no limit. */
  memoryBudget?: MemoryBudget | undefined;
  /** Its requests go only to a server that has finished starting. See `CloudRequest`. */
  requireReady?: boolean | undefined;
}

export interface MemoryBudget {
  /** Counts bytes that stay in memory until `until` aborts. */
  meter(until: AbortSignal): Meter | undefined;
  /** Counts a new upstream watch until it ends. Over the limit, it stops the watch and throws a 429. */
  keep(watch: MeteredWatch): void;
}

/** The part of a reflector that a budget needs. */
export interface MeteredWatch {
  readonly mirror: { view: { record: { bytes: number; count: number } } };
  readonly state: { kind: string };
  readonly stateChanged: Pick<Emitter, "add">;
  stop(): void;
}

export interface Meter {
  /** Throws a 413 or 429 past the limit. */
  take(bytes: number): void;
  tryTake(bytes: number): boolean;
}

/** The node, for a client of the plain port or for a part of the hub. */
export function nodePrincipal(client: string): Principal {
  return { identity: NODE_IDENTITY, credentialMode: "node", credentials: {}, client };
}

/** Kubelet's reads get special care, because an offline reboot depends on them. */
export function isKubelet({ identity, client }: Principal): boolean {
  return identity === NODE_IDENTITY && client === "kubelet";
}

/** Marks a key in a `RecordTable` as a caller's, unless the principal is the node. */
export function tableKey({ identity }: Pick<Principal, "identity">, key: string): string {
  return identity === NODE_IDENTITY ? key : CALLER_PREFIX + key;
}

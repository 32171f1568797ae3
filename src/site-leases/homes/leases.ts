/** Small facts about Leases and patterns. */
import { failure, StatusError } from "../../kube/index.js";
import type { Lease, LeaseName } from "../contract.js";

export function keyOf({ namespace, name }: LeaseName): string {
  return `${namespace}/${name}`;
}

/** Whether `pattern` names all that `other` does, which is a pattern or a Lease's key. */
export function covers(pattern: string, other: string): boolean {
  return pattern === other || (pattern.endsWith("/*") && other.startsWith(pattern.slice(0, -1)));
}

/** An empty namespace means all of them. */
export function isIn(namespace: string, pattern: string): boolean {
  return namespace === "" || pattern.startsWith(`${namespace}/`);
}

export function holderOf(lease: Lease | undefined): string {
  return lease?.spec?.holderIdentity ?? "";
}

/** Whether this write acquires or renews the Lease, so that its sender will believe that it leads. */
export function makesLeader(previous: Lease | undefined, next: Lease | undefined): boolean {
  const holder = holderOf(next);
  return holder !== "" && (holder !== holderOf(previous) || next?.spec.renewTime !== previous?.spec.renewTime);
}

export function withVersion(lease: Lease, version: number | undefined): Lease {
  const { resourceVersion: _, ...metadata } = lease.metadata;
  return { ...lease, metadata: version === undefined ? metadata : { ...metadata, resourceVersion: String(version) } };
}

export function unavailable(why: string): StatusError {
  return new StatusError(failure(503, why));
}

export function expired(version: string | number): StatusError {
  return new StatusError(failure(410, `too old resource version: ${version} is not in the site's history`));
}

import { parseAddress } from "./addresses.js";

/** Several times the pods of the largest node, which leaves room for those that were deleted lately. */
export const MAX_PODS_PER_NODE = 1_000;

/** A pod's addresses and readiness as its node knows them, which the cloud may not. It is stored and shared as JSON. */
export interface PodEndpointState {
  namespace: string;
  name: string;
  uid: string;
  /** At most one for each IP family. A pod with no address is in no Service. */
  addresses: string[];
  /** Undefined leaves the endpoint's readiness unchanged. */
  ready?: boolean | undefined;
  /** A host-network pod shares its address, so it never takes one from another pod. */
  hostNetwork: boolean;
  /** The addresses that the cloud had. */
  former: string[];
  /** A sequence number: of two pods with one address, the higher owns it. Zero if this only repeats the cached pod. */
  claim: number;
  /** Set once the cloud has caught up. The state then applies only to objects up to this resourceVersion. */
  until?: number | undefined;
}

/** Returns the valid states in a record that another hub wrote. */
export function validStates(value: unknown): PodEndpointState[] {
  return Array.isArray(value) ? value.slice(0, MAX_PODS_PER_NODE).filter(isValidState) : [];
}

function isValidState(value: unknown): value is PodEndpointState {
  const { namespace, name, uid, addresses, former, ready, claim, until } = (value ?? {}) as Record<string, unknown>;
  const areAddresses = (list: unknown): boolean =>
    Array.isArray(list) && list.length <= 2 && list.every((address) => address && parseAddress(address) === address);
  return (
    [namespace, name, uid].every((text) => typeof text === "string" && text !== "") &&
    [addresses, former].every(areAddresses) &&
    typeof (ready ?? false) === "boolean" &&
    [claim, until ?? 0].every(Number.isSafeInteger)
  );
}

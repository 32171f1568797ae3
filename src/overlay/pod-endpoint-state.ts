import { asObject } from "../kube/index.js";
import { parseAddress } from "./addresses.js";

/** Several times the pods of the largest node, which leaves room for those that were deleted lately. */
export const MAX_PODS_PER_NODE = 1_000;

/** What the endpoint controllers read of a pod and its Node, apart from the pod's status. */
export interface PodTraits {
  labels: Record<string, string>;
  /** The numbers of the named ports, by `portName`. */
  ports: Record<string, number>;
  hostname: string;
  subdomain: string;
  terminating: boolean;
  zone: string;
}

export function portName(name: string, protocol: string): string {
  return `${name}/${protocol}`;
}

/**
 * A pod's addresses and readiness as its node knows them, which the cloud may not. It is stored and shared as JSON.
 * Release 0.1.0 ignores the last three fields, and does not write them.
 */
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
  phase?: string | undefined;
  hostAddresses?: string[] | undefined;
  /** Without these, the pod is added to no Service. */
  traits?: PodTraits | undefined;
}

/** Returns the valid states in a record that another hub wrote. */
export function validStates(value: unknown): PodEndpointState[] {
  return Array.isArray(value) ? value.slice(0, MAX_PODS_PER_NODE).filter(isValidState) : [];
}

function isValidState(value: unknown): value is PodEndpointState {
  const { namespace, name, uid, addresses, former, ready, claim, until, phase, hostAddresses, traits } =
    asObject(value);
  const areAddresses = (list: unknown): boolean =>
    Array.isArray(list) && list.length <= 2 && list.every((address) => address && parseAddress(address) === address);
  return (
    [namespace, name, uid].every((text) => typeof text === "string" && text !== "") &&
    [addresses, former, hostAddresses ?? []].every(areAddresses) &&
    typeof (ready ?? false) === "boolean" &&
    [claim, until ?? 0].every(Number.isSafeInteger) &&
    typeof (phase ?? "") === "string" &&
    (traits === undefined || areValidTraits(traits))
  );
}

function areValidTraits(value: unknown): boolean {
  const { labels, ports, hostname, subdomain, terminating, zone } = asObject(value);
  const isPort = (port: unknown): boolean => Number.isInteger(port) && Number(port) > 0 && Number(port) < 2 ** 16;
  return (
    [labels, ports].every((map) => asObject(map) === map) &&
    [hostname, subdomain, zone, ...Object.values(asObject(labels))].every((text) => typeof text === "string") &&
    Object.values(asObject(ports)).every(isPort) &&
    typeof terminating === "boolean"
  );
}

/** The entries of the setting: `NAMESPACE/NAME` or `NAMESPACE/*`. */
import { quoted } from "../base/index.js";
import { isDnsLabel, isDnsSubdomain } from "../kube/index.js";
import type { LeaseName } from "./contract.js";

/** The nodes' heartbeats are here. They must reach the cloud, or the nodes would count as dead. */
export const NODE_LEASE_NAMESPACE = "kube-node-lease";
export const ANY_NAME = "*";
/** For the flag and for the ConfigMap each. Every request for a Lease searches them. */
export const MAX_PATTERNS = 64;

export function partsOf(pattern: string): LeaseName {
  const [namespace = "", name = ""] = pattern.split("/");
  return { namespace, name };
}

export function isNamed(patterns: readonly string[], { namespace, name }: LeaseName): boolean {
  return patterns.includes(`${namespace}/${name}`) || patterns.includes(`${namespace}/${ANY_NAME}`);
}

export function namesAnyIn(patterns: readonly string[], namespace: string): boolean {
  return patterns.some((pattern) => pattern.startsWith(`${namespace}/`));
}

/** Why the text is not a valid entry, if it is not. */
export function patternFault(text: string): string | undefined {
  const { namespace, name } = partsOf(text);
  if (text !== `${namespace}/${name}` || !isDnsLabel(namespace) || !(name === ANY_NAME || isDnsSubdomain(name)))
    return "is not NAMESPACE/NAME or NAMESPACE/*";
  return namespace === NODE_LEASE_NAMESPACE ? "would keep the nodes' heartbeats from the cloud" : undefined;
}

export type ParsedPatterns = { kind: "good"; patterns: string[] } | { kind: "bad"; reason: string };

/** Commas and white space separate the entries. `\s` matches a byte-order mark too. */
export function parsePatterns(text: string): ParsedPatterns {
  const patterns = [...new Set(text.split(/[\s,]+/).filter(Boolean))];
  const bad = patterns.find(patternFault);
  if (bad) return { kind: "bad", reason: `has ${quoted(bad)}, which ${patternFault(bad)}` };
  if (patterns.length > MAX_PATTERNS) return { kind: "bad", reason: `has more than ${MAX_PATTERNS} entries` };
  return { kind: "good", patterns };
}

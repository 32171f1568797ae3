import { InputError, messageOf, type Problem } from "../../base/index.js";
import type { Failure } from "./dial.js";

export const ETCD_PROBLEM = "pool-etcd";

/** The hint for each cause of failure. The first match wins. */
const HINTS: [RegExp, string][] = [
  [/space exceeded/i, "etcd is full: stop it, delete its data and start it again"],
  [/altnames|Hostname\/IP/i, "use an address that etcd's certificate names in --coordinator-storage-addr"],
  [/wrong version number|packet length/i, "it does not speak TLS: check the scheme of --coordinator-storage-addr"],
  [/alert|certificate required/i, "give a --coordinator-storage-cert-file and -key-file that etcd's authority issued"],
  [/certificate/i, "give the authority of etcd's certificate in --coordinator-storage-ca-file, and check the clock"],
  [/ECONNREFUSED|UNREACH|getaddrinfo|no answer/i, "start etcd, or correct --coordinator-storage-addr"],
];

/** The hint for a managed pool's voter, whose address and certificates no flag sets. */
export function managedEtcdHint({ port }: URL, cause: string): string {
  const ports = `TCP ports ${port} and ${Number(port) + 1}`;
  if (/space exceeded/i.test(cause)) return "etcd is full: delete its data on each voter";
  if (/no leader/i.test(cause)) return `start the other voters, and let the pool's nodes reach each other on ${ports}`;
  if (/ECONNREFUSED/.test(cause)) return `see why the pool's etcd pod on that node does not run, or open ${ports}`;
  if (/alert|certificate|altnames|wrong version number|packet length/i.test(cause))
    return `check both nodes' clocks, and that no other program has port ${port} there`;
  return `switch that machine on, and let the pool's nodes reach each other's InternalIP on ${ports}; if it is gone for good, replace it`;
}

/** OpenSSL puts a thread ID in its messages, which would make one failure look like several. */
export function causeOf(error: unknown): string {
  return messageOf(error)
    .replace(/\b[0-9A-F]{16}:/g, "")
    .replace(/\s+/g, " ")
    .trim();
}

/** The hint is for the first failure. */
export function etcdProblem([first, ...others]: [Failure, ...Failure[]], isManaged: boolean): Problem {
  const { endpoint: url, error } = first;
  const cause = causeOf(error);
  const rest = others.map((other) => `; nor can ${other.endpoint.origin} (${causeOf(other.error)})`).join("");
  const hint =
    error instanceof InputError
      ? "correct the file; it is read again with no restart"
      : (HINTS.find(([pattern]) => pattern.test(cause))?.[1] ??
        "check --coordinator-storage-addr, its scheme, and that etcd accepts --coordinator-storage-cert-file");
  const message = `the pool's etcd at ${url.origin} cannot be used, so this hub works alone: ${cause}${rest}`;
  return { code: ETCD_PROBLEM, message, hint: isManaged ? managedEtcdHint(url, cause) : hint };
}

/** A generation's CA, and the certificates that it signs. */
import * as pki from "../../pki/index.js";
import type { Authority } from "./state.js";

/** The common name of every voter's certificate. etcd accepts no other from a peer. */
export const VOTER_NAME = "edgehub-pool-voter";

type PublicKey = Parameters<typeof pki.sign>[1];

export { newKey as newVoterKey, publicKeyOf } from "../../pki/index.js";

export async function newAuthority(generation: string, lifetimeMs: number): Promise<Authority> {
  // A certificate counts in seconds.
  const expiresAt = Math.floor((Date.now() + lifetimeMs) / 1000) * 1000;
  return { ...(await pki.newAuthority({ subject: { CN: `edgehub-pool ${generation}` }, expiresAt })), expiresAt };
}

/** etcd checks the address that a peer connects from, which is 127.0.0.1 for a peer on the same machine. */
export function signVoter(
  authority: Authority,
  publicKey: PublicKey,
  address: string,
  lifetimeMs: number,
): Promise<string> {
  return pki.sign(authority, publicKey, {
    subject: { CN: VOTER_NAME },
    expiresAt: expiryWithin(authority, lifetimeMs),
    usages: ["serverAuth", "clientAuth"],
    names: [...new Set([address, "127.0.0.1"])].map((value) => ({ type: "ip", value })),
  });
}

/** Only the key comes from the hub's request. */
export function signHub(
  authority: Authority,
  publicKey: ArrayBuffer,
  node: string,
  lifetimeMs: number,
): Promise<string> {
  const expiresAt = expiryWithin(authority, lifetimeMs);
  return pki.sign(authority, publicKey, { subject: { CN: `system:node:${node}` }, expiresAt, usages: ["clientAuth"] });
}

function expiryWithin(authority: Authority, lifetimeMs: number): number {
  return Math.min(Date.now() + lifetimeMs, authority.expiresAt);
}

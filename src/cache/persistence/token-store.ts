import { waitAtMost } from "../../base/index.js";
import type { TokenPurpose } from "../../kube/index.js";
import { hashKey, type RecordTable } from "../../storage/index.js";

/** Kubelet gives up on a request after ten seconds, and a slow disk must not use them up. */
const RECORD_WAIT_MS = 2_000;

/** The last real service-account token for each purpose. The value is the cloud's whole `TokenRequest`. */
export class TokenStore {
  constructor(
    readonly table: RecordTable,
    /** Records a new token as one that callers may present. */
    private readonly onIssued: (answer: Buffer, purpose: TokenPurpose) => Promise<void>,
  ) {}

  /** Resolves once the token would be served and accepted after an offline reboot. */
  async keep(key: string, purpose: TokenPurpose, answer: Buffer): Promise<void> {
    // No pod waits for a renewal, so it can share the fsync of the record that `onIssued` writes.
    const isRenewal = ((await this.table.savedAt(key)) ?? 0) > performance.timeOrigin;
    await Promise.all([
      this.table.put(key, answer, isRenewal),
      waitAtMost(RECORD_WAIT_MS, this.onIssued(answer, purpose)),
    ]);
  }
}

/** A token's key in the `TokenStore`. */
export function tokenKey(
  identity: string,
  namespace: string,
  account: string,
  { audiences, boundTo }: TokenPurpose,
): string {
  return hashKey(identity, namespace, account, [...audiences].sort(), boundTo.kind, boundTo.name, boundTo.uid);
}

import { hash } from "node:crypto";

export const TABLE_PREFIX = "r/";
export const VIEW_PREFIX = "v/";

/** User input enters a key only through this hash, so that no name can reach another identity's records. */
export function hashKey(...parts: unknown[]): string {
  return hash("sha256", JSON.stringify(parts)).slice(0, 32);
}

/** The node and its callers share tables. This marks callers' records, so that they cannot evict the node's. */
export const CALLER_PREFIX = "guest-";

export function isCallerKey(key: string): boolean {
  return key.startsWith(CALLER_PREFIX);
}

export const JOURNAL_TABLE = "journal-v1";

/**
 * After a failed write, the older copy of a record is outdated and gets erased. In the journal it holds writes that were
 * acknowledged, so it stays.
 */
export function isJournalKey(storeKey: string): boolean {
  return storeKey.startsWith(`${TABLE_PREFIX}${JOURNAL_TABLE}/`);
}

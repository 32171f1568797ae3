import { isKubelet, NODE_IDENTITY, type Principal } from "../../cache/index.js";
import { LimitError, type LimitName } from "./limits.js";

/** Whose quota a request counts against: `KUBELET`, `NODE_PROGRAMS`, or one caller. */
export type QuotaKey = string;

export const KUBELET: QuotaKey = "kubelet";
export const NODE_PROGRAMS: QuotaKey = NODE_IDENTITY;

export function quotaKeyOf(principal: Principal): QuotaKey {
  if (principal.credentialMode === "node") return isKubelet(principal) ? KUBELET : NODE_PROGRAMS;
  // The hub does not check impersonation headers, so anyone can invent identities with them. Such requests count
  // against their token.
  for (const name in principal.credentials)
    if (name !== "authorization") return String(principal.credentials.authorization);
  return principal.identity;
}

/** All callers together may hold a third more bytes than one may, so that no single caller can take everything. */
export function bytesFor(each: number): { each: number; all: number } {
  return { each, all: Math.round((each * 4) / 3) };
}

function isCaller(quotaKey: QuotaKey): boolean {
  return quotaKey !== KUBELET && quotaKey !== NODE_PROGRAMS;
}

/**
 * Limits an amount for each quota key, and for all callers together. The node's own keys do not count towards the
 * total.
 */
export class Quota {
  private readonly held = new Map<QuotaKey, number>();
  private byCallers = 0;

  constructor(
    private readonly name: LimitName,
    private readonly max: { each: number; all: number },
    /** The words for the error message. */
    private readonly words: { unit: string; hint: string },
  ) {}

  /** Throws a 429, and takes nothing, if it does not fit. */
  take(quotaKey: QuotaKey, amount = 1): void {
    this.checkRoom(quotaKey, amount);
    if (isCaller(quotaKey)) this.byCallers += amount;
    this.held.set(quotaKey, (this.held.get(quotaKey) ?? 0) + amount);
  }

  checkRoom(quotaKey: QuotaKey, amount: number): void {
    const { each, all } = this.max;
    if ((this.held.get(quotaKey) ?? 0) + amount > each) throw this.refusal(each, "one identity");
    if (isCaller(quotaKey) && this.byCallers + amount > all) throw this.refusal(all, "all pods together");
  }

  tryTake(quotaKey: QuotaKey, amount: number): boolean {
    try {
      this.take(quotaKey, amount);
      return true;
    } catch {
      return false;
    }
  }

  release(quotaKey: QuotaKey, amount = 1): void {
    const own = (this.held.get(quotaKey) ?? 0) - amount;
    if (own > 0) this.held.set(quotaKey, own);
    else this.held.delete(quotaKey);
    if (isCaller(quotaKey)) this.byCallers -= amount;
  }

  private refusal(max: number, whom: string): LimitError {
    const { unit, hint } = this.words;
    return new LimitError(this.name, 429, `Edge Hub's limit of ${max} ${unit} for ${whom} is reached; ${hint}`);
  }
}

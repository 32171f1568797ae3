import { type Asker, isKubelet, NODE_IDENTITY } from "../../cache/index.js";
import { LimitError, type LimitName } from "./limits.js";

/** Whose quota a request counts against: `KUBELET`, `NODE_PROGRAMS`, or one caller. */
export type Party = string;

export const KUBELET: Party = "kubelet";
export const NODE_PROGRAMS: Party = NODE_IDENTITY;

export function partyOf(asker: Asker): Party {
  if (asker.speaker === "node") return isKubelet(asker) ? KUBELET : NODE_PROGRAMS;
  // Anyone can make up identities by impersonation headers, which the hub does not check.
  for (const name in asker.credentials) if (name !== "authorization") return String(asker.credentials.authorization);
  return asker.identity;
}

/** All callers may hold a third more bytes than one may, so that the greediest leaves room for the rest. */
export function bytesFor(each: number): { each: number; all: number } {
  return { each, all: Math.round((each * 4) / 3) };
}

function isCaller(party: Party): boolean {
  return party !== KUBELET && party !== NODE_PROGRAMS;
}

/** How much of one thing each party may hold, and all callers together. The node's own never count towards that. */
export class Quota {
  private readonly held = new Map<Party, number>();
  private byCallers = 0;

  constructor(
    private readonly name: LimitName,
    private readonly most: { each: number; all: number },
    /** What is counted, and what to do about it. */
    private readonly words: { unit: string; cure: string },
  ) {}

  /** Throws a 429, and takes nothing, if it does not fit. */
  take(party: Party, amount = 1): void {
    this.checkRoom(party, amount);
    if (isCaller(party)) this.byCallers += amount;
    this.held.set(party, (this.held.get(party) ?? 0) + amount);
  }

  checkRoom(party: Party, amount: number): void {
    const { each, all } = this.most;
    if ((this.held.get(party) ?? 0) + amount > each) throw this.refusal(each, "one identity");
    if (isCaller(party) && this.byCallers + amount > all) throw this.refusal(all, "all pods together");
  }

  tryTake(party: Party, amount: number): boolean {
    try {
      this.take(party, amount);
      return true;
    } catch {
      return false;
    }
  }

  giveBack(party: Party, amount = 1): void {
    const own = (this.held.get(party) ?? 0) - amount;
    if (own > 0) this.held.set(party, own);
    else this.held.delete(party);
    if (isCaller(party)) this.byCallers -= amount;
  }

  private refusal(most: number, whom: string): LimitError {
    const { unit, cure } = this.words;
    return new LimitError(this.name, 429, `Edge Hub's limit of ${most} ${unit} for ${whom} is reached; ${cure}`);
  }
}

/**
 * Looks at the tokens that the node's pods were given, also if they never come to the hub. It stores their rights to
 * the site's Leases ahead of time, and has those that may hold one checked for a bypass.
 */
import { LRUCache } from "lru-cache";
import { type AuthApi, accountOf } from "../../auth/index.js";
import { Backoff, Notifier, sleep } from "../../base/index.js";
import type { Principal } from "../../cache/index.js";
import type { Cloud } from "../../cloud/index.js";
import { ANY_NAME, partsOf } from "../patterns.js";
import type { Bypasses } from "./bypasses.js";
import type { LeaseRights } from "./rights.js";

/** How often an account's rules are reviewed for one namespace. Forgetting one only costs another review. */
const REVIEWED = { max: 2_000, ttl: 6 * 3_600_000 };
/** This is several pods for each that the largest node runs. */
const MAX_WAITING = 1_000;
const RETRY_MS = { first: 2_000, max: 60_000 };
/** A token whose reviews fail this often has probably expired. The pod's next one gets its own attempts. */
const MAX_ATTEMPTS = 3;

export interface PodSurveyOptions {
  cloud: Pick<Cloud, "link" | "linkChanged">;
  auth: Pick<AuthApi, "tokenIssued" | "podPrincipals">;
  withheld(): readonly string[];
  rights: LeaseRights;
  bypasses: Pick<Bypasses, "suspect">;
}

export class PodSurvey {
  /** By the pod's UID. */
  private readonly waiting = new LRUCache<string, { principal: Principal; attempts: number }>({ max: MAX_WAITING });
  private readonly reviewed = new LRUCache<string, true>(REVIEWED);
  private readonly due: Notifier;
  private isEveryPodDue = true;

  constructor(private readonly options: PodSurveyOptions) {
    this.due = new Notifier(options.cloud.linkChanged);
    options.auth.tokenIssued.add((principal) => this.add(principal));
  }

  /** Looks at every pod again, as the named Leases have changed. */
  again(): void {
    this.isEveryPodDue = true;
    this.due.notify();
  }

  async run(signal: AbortSignal): Promise<void> {
    const { cloud, auth, withheld } = this.options;
    const backoff = new Backoff(RETRY_MS.first, RETRY_MS.max);
    const mayAsk = (): boolean => !["offline", "connecting"].includes(cloud.link.state) && withheld().length > 0;
    while (!signal.aborted) {
      if (mayAsk() && this.isEveryPodDue) {
        this.isEveryPodDue = false;
        for (const principal of await auth.podPrincipals()) this.add(principal);
      }
      for (const [uid, pod] of [...this.waiting.entries()]) {
        if (signal.aborted || !mayAsk()) break;
        const isDone = await this.survey(pod.principal).catch(() => mayAsk() && ++pod.attempts >= MAX_ATTEMPTS);
        if (isDone && this.waiting.peek(uid) === pod) this.waiting.delete(uid);
      }
      if (this.waiting.size === 0) backoff.reset();
      if (this.waiting.size > 0 && mayAsk()) await sleep(backoff.nextMs(), signal);
      else await this.due.next(signal);
    }
  }

  private add(principal: Principal): void {
    const pod = accountOf(principal)?.pod;
    if (pod) this.waiting.set(pod.uid, { principal, attempts: 0 });
    this.due.notify();
  }

  private async survey(principal: Principal): Promise<true> {
    const { withheld, rights, bypasses } = this.options;
    const patterns = withheld();
    const leases = patterns
      .map(partsOf)
      .map(({ namespace, name }) => ({ namespace, name: name === ANY_NAME ? "" : name }));
    for (const namespace of new Set(leases.map((lease) => lease.namespace))) {
      const names = leases.filter((lease) => lease.namespace === namespace).map(({ name }) => name);
      const key = `${principal.identity} ${namespace} ${names}`;
      if (!this.reviewed.has(key)) await rights.recordAhead(principal, namespace, names);
      if (!this.reviewed.has(key)) this.reviewed.set(key, true);
    }
    const mayHold = await Promise.all(leases.map((lease) => rights.mayUpdate(principal, lease)));
    bypasses.suspect(
      principal,
      leases.filter((_, at) => mayHold[at]),
    );
    return true;
  }
}

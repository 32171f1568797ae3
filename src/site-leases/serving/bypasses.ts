/**
 * Finds the pods that go past the hub and hold the cloud's copy of a site Lease, beside the site's own holder.
 *
 * A suspect is a pod that may update such a Lease and has not asked the hub for one. The hub reads the cloud's copy
 * with that pod's token, a few times after it has started and then once for each new token. A node with no suspect
 * sends nothing.
 */
import { LRUCache } from "lru-cache";
import { accountOf } from "../../auth/index.js";
import type { ReadinessIssue } from "../../autonomy/index.js";
import { Notifier, USER_AGENT, withinTime } from "../../base/index.js";
import { decompressedStream, type Principal, readAll } from "../../cache/index.js";
import { asObject, asString, groupResource, JSON_TYPE, keyOf, parseObject, resourcePath } from "../../kube/index.js";
import { OwnView } from "../../node/index.js";
import type { Hub } from "../../proxy/index.js";
import type { Lease, LeaseName } from "../contract.js";
import { isNamed, partsOf } from "../patterns.js";
import { LEASES } from "../scope.js";

/** The pauses before a new suspect's reads. A pod needs a while to start and to win. */
const PAUSES_MS = [5_000, 60_000, 300_000];
/** A copy that names the pod may be left over. It is read again after `confirm`, and then only to see the bypass end. */
const HOLDER_PAUSE_MS = { confirm: 5_000, reported: 300_000 };
/** How often the hub looks for suspects that are due or gone. That sends no request. */
const ROUND_MS = 2_500;
const READ_TIMEOUT_MS = 30_000;
/** This is several times the pods of the largest node. */
const MAX_PODS = 1_000;
/** Bounds the answer for a whole namespace. */
const MAX_LISTED_LEASES = 256;
const HINT =
  "restart the pod while the link is up; if it is named again, take the API server's address out of its own settings";

export interface Bypass {
  /** Each is `namespace/name`. */
  pod: string;
  lease: string;
}

interface Suspect {
  pod: string;
  principal: Principal;
  /** An empty name stands for the whole namespace. */
  leases: LeaseName[];
  pauses: number[];
  dueAt: number;
  /** The resourceVersion of each copy that named the pod as its holder at the last read. */
  held: Map<string, string>;
  /** The copies that were renewed between two reads. */
  renewed: string[];
}

export class Bypasses {
  /** Both are by the pod's UID. */
  private readonly suspects = new LRUCache<string, Suspect>({ max: MAX_PODS });
  private readonly hubUsers = new LRUCache<string, true>({ max: MAX_PODS });
  private readonly due = new Notifier();
  private readonly pods: OwnView<string>;

  constructor(
    private readonly hub: Hub,
    private readonly withheld: () => readonly string[],
  ) {
    this.pods = new OwnView(hub, "Pod", ({ uid }) => uid);
  }

  usesHub(principal: Principal): void {
    const uid = accountOf(principal)?.pod?.uid;
    if (!uid) return;
    this.hubUsers.set(uid, true);
    if (this.suspects.delete(uid)) this.report();
  }

  suspect(principal: Principal, leases: LeaseName[]): void {
    const { namespace, pod } = accountOf(principal) ?? {};
    if (!pod || leases.length === 0 || this.hubUsers.has(pod.uid)) return;
    const [first = 0, ...pauses] = PAUSES_MS;
    const known = this.suspects.get(pod.uid) ?? {
      pod: `${namespace}/${pod.name}`,
      pauses,
      held: new Map(),
      renewed: [],
    };
    this.suspects.set(pod.uid, Object.assign(known, { principal, leases, dueAt: performance.now() + first }));
    this.due.notify();
  }

  list(): Bypass[] {
    const patterns = this.withheld();
    return [...this.suspects.values()].flatMap(({ pod, renewed }) =>
      renewed.filter((lease) => isNamed(patterns, partsOf(lease))).map((lease) => ({ pod, lease })),
    );
  }

  issues(): ReadinessIssue[] {
    return this.list().map((bypass) => ({
      code: "lease-bypassed",
      pod: bypass.pod,
      message: describe(bypass),
      hint: HINT,
      severity: "blocking",
    }));
  }

  async run(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      const isWaiting = [...this.suspects.values()].some(({ dueAt }) => dueAt < Infinity);
      await this.due.next(signal, isWaiting ? ROUND_MS : undefined);
      const running = await this.pods.read();
      for (const [uid, suspect] of [...this.suspects.entries()]) {
        if (running && !running.includes(uid)) this.suspects.delete(uid);
        else if (suspect.dueAt <= performance.now() && this.hub.cloud.link.state !== "offline")
          await this.check(suspect, signal);
      }
      this.report();
    }
  }

  private async check(suspect: Suspect, signal: AbortSignal): Promise<void> {
    const { principal, leases, held: before, pod } = suspect;
    const reading = Promise.all(leases.map((lease) => this.readCopies(principal, lease, signal)));
    const copies = await reading.catch(() => undefined);
    const names = [partsOf(pod).name, this.hub.nodeName];
    // client-go's programs name themselves by their host name, alone or before an underscore.
    const own = copies?.flat().filter(({ spec }) => names.includes(asString(spec.holderIdentity).split("_")[0] ?? ""));
    if (own) {
      suspect.held = new Map(own.map(({ metadata }) => [keyOf(metadata), asString(metadata.resourceVersion)]));
      suspect.renewed = [...suspect.held].filter(([key, now]) => (before.get(key) ?? now) !== now).map(([key]) => key);
    }
    const isNewHolder = own?.some(({ metadata }) => !before.has(keyOf(metadata)));
    const pause =
      suspect.renewed.length > 0
        ? HOLDER_PAUSE_MS.reported
        : isNewHolder
          ? HOLDER_PAUSE_MS.confirm
          : suspect.pauses.shift();
    suspect.dueAt = performance.now() + (pause ?? Infinity);
  }

  /** There are none if the pod may not read them, or its token has ended. Rejects if the cloud gives no verdict. */
  private readCopies(principal: Principal, { namespace, name }: LeaseName, outer: AbortSignal): Promise<Lease[]> {
    return withinTime(READ_TIMEOUT_MS, outer, async (signal) => {
      const response = await this.hub.cloud.request({
        credentialMode: "caller",
        method: "GET",
        path: resourcePath(LEASES, namespace, name) + (name ? "" : `?limit=${MAX_LISTED_LEASES}`),
        headers: { ...principal.credentials, accept: JSON_TYPE, "accept-encoding": "gzip", "user-agent": USER_AGENT },
        signal,
        account: { client: principal.client, resource: groupResource(LEASES), verb: name ? "get" : "list" },
      });
      const body = await readAll(decompressedStream(response));
      if (response.status >= 429) throw new Error(`the cloud answered ${response.status}`);
      if (response.status !== 200) return [];
      const answer = parseObject(body);
      const copies = name ? [answer] : [answer.items ?? []].flat().map(asObject);
      return copies.map(({ metadata, spec }) => ({ metadata: asObject(metadata), spec: asObject(spec) }) as Lease);
    });
  }

  private report(): void {
    const [first, ...others] = this.list();
    const more = others.length > 0 ? `; the status lists ${others.length} more` : "";
    if (first) this.hub.problems.report({ code: "lease-bypassed", message: describe(first) + more, hint: HINT });
    else this.hub.problems.clear("lease-bypassed");
  }
}

function describe({ pod, lease }: Bypass): string {
  return `${pod} goes past the hub and holds the cloud's copy of the site Lease ${lease}, so the site may have two leaders`;
}

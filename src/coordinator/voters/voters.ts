import { type Problems, race } from "../../base/index.js";
import type { Redundancy, Voter } from "../contract.js";
import { managedEtcdHint } from "../etcd/problem.js";
import { etcdKeyOf, followSite } from "../follow-site.js";
import type { Membership } from "../membership/membership.js";
import type { Member } from "../membership/roster.js";
import type { Site, SitePool } from "../site.js";
import { EndpointProbe, type EndpointState, stateAfter } from "./endpoint-probe.js";
import { redundancyOf } from "./redundancy.js";

const UNREACHABLE = "pool-voter-unreachable";
/** A voter may be away this long, as for a restart, before it needs attention. It must be back as long to be preferred. */
const SETTLE_MS = 10_000;
/** How many members of an etcd of one's own are shown. etcd advises seven at most. */
const MAX_LISTED = 20;
const NOT_ASKED: EndpointState = { state: "unknown", cause: "" };

interface ListedVoter {
  id: string;
  name: string;
  clientUrls: string[];
}

/** Knows the voters of the pool's etcd and which of them serve, and moves this hub's session to the best of them. */
export class Voters {
  private pool: SitePool | undefined;
  /** There are none for a single endpoint, because the session tells of that one. */
  private probes: EndpointProbe[] = [];
  /** What an etcd of one's own said of its voters, at the start of the last session. */
  private listed: ListedVoter[] = [];
  /** When the own voter came up, for the last time that the session was moved back to it. */
  private returnedFor = 0;
  private published: string | undefined;

  constructor(
    private readonly site: Site,
    private readonly membership: Membership,
    private readonly nodeName: string,
    private readonly problems: Problems,
  ) {}

  redundancy(): Redundancy {
    const isManaged = this.site.pool?.voters !== undefined;
    const { session, roster } = this.membership;
    const servedBy = (node: string): string[] | undefined => roster.value<Member>(roster.keys.member(node))?.servedBy;
    return redundancyOf({ voters: this.voters(), isManaged, hasSession: session !== undefined, servedBy });
  }

  run(signal: AbortSignal): Promise<void> {
    return followSite(this.site, etcdKeyOf, (pool, inner) => this.watch(pool, inner), signal);
  }

  private async watch(pool: SitePool | undefined, signal: AbortSignal): Promise<void> {
    const endpoints = pool && pool.endpoints.length > 1 ? pool.endpoints : [];
    const onResult = (): void => void (signal.aborted || this.review());
    this.pool = pool;
    this.probes = pool ? endpoints.map((endpoint) => new EndpointProbe(pool, endpoint, onResult)) : [];
    this.problems.clear(UNREACHABLE);
    this.publish();
    const tasks = this.probes.map((probe) => (inner: AbortSignal) => probe.run(inner));
    if (pool && !pool.voters) tasks.push((inner) => this.listVoters(inner));
    if (tasks.length > 0) await race(signal, tasks);
  }

  private async listVoters(signal: AbortSignal): Promise<void> {
    const { membership } = this;
    for (let asked: unknown; !signal.aborted; ) {
      const { session } = membership;
      if (session && session !== asked) {
        asked = session;
        const members = await session.etcd.members().catch(() => undefined);
        this.listed = members?.filter(({ isLearner }) => !isLearner).slice(0, MAX_LISTED) ?? this.listed;
      } else await membership.changed.next(signal);
    }
  }

  private voters(): Voter[] {
    const { pool } = this.site;
    if (pool?.voters)
      return pool.voters.map(({ node, endpoint }) => ({
        name: node,
        address: endpoint.host,
        state: this.stateAt(endpoint).state,
      }));
    return this.listed.map(({ id, name, clientUrls }) => {
      const isAt = (endpoint: URL): boolean => this.listed.length === 1 || clientUrls.includes(endpoint.origin);
      const endpoint = this.probes.find(({ memberId }) => memberId === id)?.endpoint ?? pool?.endpoints.find(isAt);
      const address = endpoint?.host ?? clientUrls[0]?.replace(/^\w+:\/\//, "") ?? "";
      return { name: name || id, address, state: endpoint ? this.stateAt(endpoint).state : "unknown" };
    });
  }

  private stateAt(endpoint: URL): EndpointState {
    const { pool, membership, site } = this;
    if (!pool || !site.pool || etcdKeyOf(pool) !== etcdKeyOf(site.pool)) return NOT_ASKED;
    if (pool.endpoints.length !== 1)
      return this.probes.find((probe) => probe.endpoint.href === endpoint.href)?.result ?? NOT_ASKED;
    if (membership.session) return { state: "up", cause: "" };
    return membership.failure === undefined ? NOT_ASKED : stateAfter(membership.failure);
  }

  private review(): void {
    this.steer();
    this.publish();
    const failed = this.probes.filter(({ result: { state } }) => state === "down" || state === "no-quorum");
    const [first] = failed;
    // If none serves, the membership's problem names them all.
    if (!first || failed.length === this.probes.length) {
      this.problems.clear(UNREACHABLE);
      return;
    }
    const describe = ({ endpoint, result }: EndpointProbe): string => {
      const node = this.pool?.voters?.find((voter) => voter.endpoint.href === endpoint.href)?.node;
      const cause = result.state === "no-quorum" ? "it cannot reach the other voters" : result.cause;
      return `${node ? `${node} at ` : ""}${endpoint.host} (${cause})`;
    };
    const blamed = failed.find(({ result }) => result.state === "down") ?? first;
    this.problems.report({
      code: UNREACHABLE,
      message: `not all of the pool's voters serve this hub: ${failed.map(describe).join(", ")}`,
      hint: this.pool?.voters
        ? managedEtcdHint(blamed.endpoint, blamed.result.cause)
        : "start that member of etcd, or take it out of --coordinator-storage-addr",
      waiting: failed.every(({ since }) => performance.now() - since < SETTLE_MS),
    });
  }

  /** Tells the other members which voters serve this hub. */
  private publish(): void {
    const voters = this.pool?.voters && this.probes.length > 0 ? this.voters() : [];
    const isKnown = voters.length > 0 && voters.every(({ state }) => state !== "unknown");
    const servedBy = isKnown ? voters.filter(({ state }) => state === "up").map(({ name }) => name) : undefined;
    if (servedBy?.join() === this.published) return;
    this.published = servedBy?.join();
    this.membership.own.updateMember({ servedBy });
  }

  /** Leaves a voter that has failed sooner than the session would notice, and returns to this node's own. */
  private steer(): void {
    const { membership, probes } = this;
    const used = probes.find(({ endpoint }) => endpoint.href === membership.endpoint?.href);
    const best = probes.find(({ result }) => result.state === "up");
    if (!used || !best || used === best) return;
    if (used.result.state === "down" && membership.isSilent) {
      membership.rejoin("its voter does not answer");
      return;
    }
    const own = this.pool?.voters?.find(({ node }) => node === this.nodeName)?.endpoint;
    const isBack = best.endpoint.href === own?.href && performance.now() - best.since > SETTLE_MS;
    // A leader stays where it is, because a new session would end its term.
    if (!isBack || this.returnedFor === best.since || membership.role !== "follower") return;
    this.returnedFor = best.since;
    membership.rejoin("this node's own voter is back");
  }
}

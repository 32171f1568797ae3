import { type Emitter, type HostPort, Notifier, parseHostPort, race, sleep } from "../base/index.js";
import { coordinator, type PoolApi, type Records } from "../coordinator/index.js";
import type { CachedEndpoints } from "../overlay/index.js";
import { RELAY_PORT } from "../pool-api/index.js";
import type { Hub } from "../proxy/index.js";
import { PersistedValue } from "../storage/index.js";
import type { deadPeerFlags } from "./flags.js";
import { KnownPeers, type Peer, type SavedPeers } from "./known-peers.js";
import { isLeftOut, PeerState, ROUND_MS, type Verdict } from "./peer-state.js";
import { Prober } from "./probe.js";
import { Removal } from "./removal.js";
import { type EndpointGroup, groupsOn } from "./site-endpoints.js";

const TABLE_BOUNDS = { entries: 1, bytes: 256 * 1024 };
/** Limits flash wear on a network that comes and goes. */
const MIN_WRITE_INTERVAL_MS = 2_000;
/** After the link returns, the cloud takes up to 55 s to give up a silent node, with Kubernetes' default settings. */
const CLOUD_NOTICES_MS = 60_000;
/** Reading the endpoints passes over every cached slice, so in a large cluster it gets a tenth of the time. */
const IDLE_PER_WORK = 9;
const PORTS = { relay: RELAY_PORT, kubelet: 10250 };
const MAX_SERVICES_SHOWN = 20;
const UNPROBED = "peer-unprobed";

export interface DeadPeersStatus {
  probing: boolean;
  peers: { node: string; address: string; state: Verdict; since: string }[];
  keptServices: string[];
}

/** Probes the peers while the cloud is away, and keeps `removal` in step with the verdicts. */
export class Monitor {
  /** Undefined while no peer is left out. */
  removal: Removal | undefined;
  private readonly poolApi: PoolApi;
  private readonly inventories: Records<unknown>;
  private readonly persisted: PersistedValue<SavedPeers>;
  private readonly peers: KnownPeers;
  /** Stops the probes of each peer that has them. */
  private readonly probes = new Map<Peer, AbortController>();
  private readonly due = new Notifier();
  /** Undefined after a change. They are read again when next needed. */
  private groups: Promise<EndpointGroup[]> | undefined;
  /** Until when the verdicts hold, on the monotonic clock. It is infinite during an outage. */
  private heldUntil = 0;

  private constructor(
    private readonly hub: Hub<typeof deadPeerFlags>,
    private readonly endpoints: CachedEndpoints,
    private readonly changed: Emitter,
  ) {
    this.poolApi = hub.use(coordinator);
    this.inventories = this.poolApi.records("inventory");
    const table = hub.storage.table("dead-peers-v1", "essential", TABLE_BOUNDS);
    this.persisted = new PersistedValue(table, "peers", MIN_WRITE_INTERVAL_MS);
    this.peers = new KnownPeers(hub.nodeName, this.persisted);
    for (const event of [hub.cloud.linkChanged, this.poolApi.site.changed, this.inventories.changed])
      event.add(() => this.due.notify());
    endpoints.changed.add(() => {
      this.groups = undefined;
      if (this.removal) this.due.notify();
    });
  }

  static async open(hub: Hub<typeof deadPeerFlags>, endpoints: CachedEndpoints, changed: Emitter): Promise<Monitor> {
    const monitor = new Monitor(hub, endpoints, changed);
    await monitor.peers.load();
    monitor.updatePeers();
    await monitor.updateRemoval();
    return monitor;
  }

  get status(): DeadPeersStatus {
    return {
      probing: this.probes.size > 0,
      peers: [...this.probes.keys()].map(({ node, address, verdict, since }) => ({
        node,
        address,
        state: verdict,
        since,
      })),
      keptServices: this.removal?.keptServices.slice(0, MAX_SERVICES_SHOWN) ?? [],
    };
  }

  run(signal: AbortSignal): Promise<void> {
    return race(signal, [(inner) => this.persisted.run(inner), (inner) => this.follow(inner)]);
  }

  private async follow(signal: AbortSignal): Promise<void> {
    try {
      while (!signal.aborted) {
        const startedAt = performance.now();
        this.updatePeers();
        this.setProbed(this.peersToProbe());
        this.reportUnprobed();
        await this.updateRemoval();
        await sleep(Math.min(ROUND_MS, (performance.now() - startedAt) * IDLE_PER_WORK), signal);
        const hasDeadline = this.probes.size > 0 && this.heldUntil < Infinity;
        await this.due.next(signal, hasDeadline ? Math.max(0, this.heldUntil - performance.now()) : undefined);
      }
    } finally {
      this.setProbed([]);
    }
  }

  private updatePeers(): void {
    const { site, pool } = this.poolApi;
    const mayForget = this.hub.cloud.link.state === "online" && pool.role !== "pending";
    const before = this.peers.all;
    this.peers.update(site.pool, this.inventories.others(), mayForget);
    if (this.peers.all !== before) this.groups = undefined;
  }

  /** All of them in an outage, and also in a drill. After it, only the dead, until the cloud has noticed them too. */
  private peersToProbe(): readonly Peer[] {
    const { state } = this.hub.cloud.link;
    if (state === "connecting") return [];
    const now = performance.now();
    this.heldUntil = state === "offline" ? Infinity : Math.min(this.heldUntil, now + CLOUD_NOTICES_MS);
    if (state === "offline") return this.peers.all;
    const leftOut = this.peers.all.filter(({ verdict }) => isLeftOut(verdict));
    if (now < this.heldUntil) return leftOut;
    for (const peer of leftOut) this.peers.setVerdict(peer, "alive");
    return [];
  }

  private setProbed(peers: readonly Peer[]): void {
    for (const [peer, stop] of this.probes) {
      if (peers.includes(peer)) continue;
      stop.abort();
      this.probes.delete(peer);
    }
    for (const peer of peers.filter((each) => !this.probes.has(each))) {
      const stop = new AbortController();
      this.probes.set(peer, stop);
      void this.probe(peer, stop.signal);
    }
  }

  private async probe(peer: Peer, signal: AbortSignal): Promise<void> {
    const { node, address } = peer;
    const { pool } = this.poolApi;
    const state = new PeerState(peer.verdict);
    const prober = new Prober({ address, ports: () => this.ports(), endpoints: () => this.endpointsOn(node) });
    while (!signal.aborted) {
      const [finding] = await Promise.all([
        prober.round(isLeftOut(state.verdict)).catch(() => "unknown" as const),
        sleep(ROUND_MS, signal),
      ]);
      state.note(finding, pool.role !== "pending" && pool.hasMember(node));
      if (signal.aborted || state.verdict === peer.verdict) continue;
      this.peers.setVerdict(peer, state.verdict);
      this.hub.log[state.verdict === "dead" ? "warn" : "info"]({ peer: node, address }, `a peer is ${state.verdict}`);
      this.due.notify();
    }
  }

  /** Ports that a site's firewall is likely to allow. The relay's comes first, as etcd and kubelet log each probe. */
  private ports(): number[] {
    const relay = parseHostPort(this.hub.settings["relay-address"])?.port ?? PORTS.relay;
    const etcd = Number(this.poolApi.site.pool?.endpoints[0]?.port);
    return [relay, ...(etcd ? [etcd] : []), PORTS.kubelet];
  }

  private async endpointsOn(peer: string): Promise<HostPort[]> {
    const targets = new Map<string, HostPort>();
    for (const { endpoints } of await this.readGroups())
      for (const { node, address, port, isServing } of endpoints)
        if (node === peer && port && isServing) targets.set(address, { host: address, port });
    return [...targets.values()];
  }

  private readGroups(): Promise<EndpointGroup[]> {
    const nodes = new Set(this.peers.all.map(({ node }) => node));
    this.groups ??= this.endpoints.read().then(
      (views) => groupsOn(nodes, views),
      (error) => {
        this.groups = undefined;
        throw error;
      },
    );
    return this.groups;
  }

  private async updateRemoval(): Promise<void> {
    const { all } = this.peers;
    const nodes = new Set(all.filter(({ verdict }) => isLeftOut(verdict)).map(({ node }) => node));
    const siteNodes = new Set([this.hub.nodeName, ...all.map(({ node }) => node)]);
    const before = this.removal;
    this.removal = nodes.size > 0 ? new Removal(nodes, await this.readGroups(), siteNodes) : undefined;
    if (this.removal ? !this.removal.equals(before) : before) this.changed.emit();
  }

  private reportUnprobed(): void {
    const { problems } = this.hub;
    const names = [...this.probes.keys()].filter(({ verdict }) => verdict === "unprobed").map(({ node }) => node);
    if (names.length === 0) problems.clear(UNPROBED);
    else
      problems.report({
        code: UNPROBED,
        message: `this hub would not notice the death of ${names.join(", ")}, which is in the pool but answers no probe`,
        hint: `allow TCP port ${this.ports()[0]} between the site's nodes`,
      });
  }
}

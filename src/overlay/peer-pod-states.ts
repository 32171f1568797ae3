import { Emitter } from "../base/index.js";
import type { PersistedValue } from "../storage/index.js";
import { type PodEndpointState, soundFacts } from "./pod-endpoint-state.js";

/** Outlasts a restart of a member's hub, or of the pool's etcd. */
export const ABSENCE_MS = 30_000;

/** What the overlay needs of a pool. */
export interface Peers {
  publish(facts: PodEndpointState[]): void;
  /** Each other member's record, as last seen. It outlasts its member. */
  records(): Map<string, unknown>;
  /** False for all while the pool's etcd is out of reach. */
  isPresent(node: string): boolean;
  /** Some member has a link, and feeds this one what the cloud says. */
  hasLeader(): boolean;
  onChange(listener: () => void): void;
}

export type SavedPeers = [node: string, facts: PodEndpointState[]][];

/** The facts of the pool's other members. */
export class PeerPodStates {
  readonly changed = new Emitter();
  readonly byNode = new Map<string, PodEndpointState[]>();
  /** Since when a member has been absent although the cloud could be heard. */
  private readonly absentSince = new Map<string, number>();
  private readonly taken = new Map<string, unknown>();

  constructor(
    private readonly peers: Peers,
    private readonly persisted: PersistedValue<SavedPeers>,
  ) {}

  /** So that a restart shows no old address until etcd answers. */
  async load(): Promise<void> {
    for (const [node, facts] of (await this.persisted.read()) ?? []) this.byNode.set(node, facts);
  }

  /** A member that is gone cannot take its word back. That stands while nothing better can be had, and no longer. */
  update(hasLink: boolean, now = performance.now()): void {
    const { peers, byNode, absentSince, taken } = this;
    let isChanged = false;
    for (const [node, record] of peers.records()) {
      if (taken.get(node) === record || !(peers.isPresent(node) || byNode.has(node))) continue;
      taken.set(node, record);
      isChanged = this.take(node, soundFacts(record)) || isChanged;
    }
    const hearsCloud = hasLink || peers.hasLeader();
    for (const node of [...byNode.keys()]) {
      if (!hearsCloud || peers.isPresent(node)) absentSince.delete(node);
      else if (!absentSince.has(node)) absentSince.set(node, now);
      if (now - (absentSince.get(node) ?? now) < ABSENCE_MS) continue;
      for (const table of [byNode, absentSince, taken]) table.delete(node);
      isChanged = true;
    }
    if (!isChanged) return;
    const learned = [...byNode].map(([node, facts]): SavedPeers[0] => [node, facts.filter(({ claim }) => claim > 0)]);
    this.persisted.save(learned.filter(([, facts]) => facts.length > 0));
    this.changed.emit();
  }

  /** Keeps each fact that is unchanged as the same object, by which open watches know to pass it over. */
  private take(node: string, facts: PodEndpointState[]): boolean {
    const before = new Map(this.byNode.get(node)?.map((fact) => [JSON.stringify(fact), fact]));
    if (facts.length === 0) return this.byNode.delete(node);
    this.byNode.set(
      node,
      facts.map((fact) => before.get(JSON.stringify(fact)) ?? fact),
    );
    return true;
  }
}

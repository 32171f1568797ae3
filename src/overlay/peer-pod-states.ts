import { Emitter } from "../base/index.js";
import type { PersistedValue } from "../storage/index.js";
import { type PodEndpointState, validStates } from "./pod-endpoint-state.js";

/** How long an absent member's states stay. It covers a restart of its hub, or of the pool's etcd. */
export const ABSENCE_MS = 30_000;

/** What the overlay needs of a pool. */
export interface Peers {
  publish(states: PodEndpointState[]): void;
  /** The last seen record of each other member. A record remains after its member has left. */
  records(): Map<string, unknown>;
  /** False for every node while the pool's etcd is unreachable. */
  isPresent(node: string): boolean;
  /** Whether some member has a link, through which this node gets the cloud's data. */
  hasLeader(): boolean;
  onChange(listener: () => void): void;
}

export type SavedPeers = [node: string, states: PodEndpointState[]][];

/** The pod states that the pool's other members have published. */
export class PeerPodStates {
  readonly changed = new Emitter();
  readonly byNode = new Map<string, PodEndpointState[]>();
  /** When each member was first found absent while the cloud was reachable. */
  private readonly absentSince = new Map<string, number>();
  private readonly lastRecords = new Map<string, unknown>();

  constructor(
    private readonly peers: Peers,
    private readonly persisted: PersistedValue<SavedPeers>,
  ) {}

  /** Loads the stored states, so that a restarted hub serves no old address while it waits for etcd. */
  async load(): Promise<void> {
    for (const [node, states] of (await this.persisted.read()) ?? []) this.byNode.set(node, states);
  }

  /** Reads the peers' records. An absent member cannot withdraw its states, so they expire once the cloud is back. */
  update(hasLink: boolean, now = performance.now()): void {
    const { peers, byNode, absentSince, lastRecords } = this;
    let isChanged = false;
    for (const [node, record] of peers.records()) {
      if (lastRecords.get(node) === record || !(peers.isPresent(node) || byNode.has(node))) continue;
      lastRecords.set(node, record);
      isChanged = this.replace(node, validStates(record)) || isChanged;
    }
    const isCloudReachable = hasLink || peers.hasLeader();
    for (const node of [...byNode.keys()]) {
      if (!isCloudReachable || peers.isPresent(node)) absentSince.delete(node);
      else if (!absentSince.has(node)) absentSince.set(node, now);
      if (now - (absentSince.get(node) ?? now) < ABSENCE_MS) continue;
      for (const table of [byNode, absentSince, lastRecords]) table.delete(node);
      isChanged = true;
    }
    if (!isChanged) return;
    const reported = [...byNode].map(([node, states]): SavedPeers[0] => [
      node,
      states.filter(({ claim }) => claim > 0),
    ]);
    this.persisted.save(reported.filter(([, states]) => states.length > 0));
    this.changed.emit();
  }

  /** Reuses the object of each unchanged state, because open watches detect changes by identity. */
  private replace(node: string, states: PodEndpointState[]): boolean {
    const before = new Map(this.byNode.get(node)?.map((state) => [JSON.stringify(state), state]));
    if (states.length === 0) return this.byNode.delete(node);
    this.byNode.set(
      node,
      states.map((state) => before.get(JSON.stringify(state)) ?? state),
    );
    return true;
  }
}

import { isIP } from "node:net";
import { isWildcard } from "../base/index.js";
import type { SitePool } from "../coordinator/index.js";
import { asObject } from "../kube/index.js";
import type { PersistedValue } from "../storage/index.js";
import type { Verdict } from "./peer-state.js";

/** A silent peer takes some eight sockets at a time, and all are silent when this node's cable is pulled. */
export const MAX_PEERS = 100;

export interface Peer {
  node: string;
  address: string;
  verdict: Verdict;
  /** When the verdict last changed, as an ISO date. */
  since: string;
}

export interface SavedPeers {
  pool: string;
  peers: Peer[];
}

/** The pool's other members and what was last found about each. They are on disk, as etcd may be away after a reboot. */
export class KnownPeers {
  private saved: SavedPeers = { pool: "", peers: [] };

  constructor(
    private readonly nodeName: string,
    private readonly persisted: Pick<PersistedValue<SavedPeers>, "read" | "save">,
  ) {}

  get all(): readonly Peer[] {
    return this.saved.peers;
  }

  async load(): Promise<void> {
    this.saved = (await this.persisted.read()) ?? this.saved;
  }

  /**
   * Takes the members from a managed pool's list, or else from their inventories in etcd. An emptied etcd lacks the
   * inventory of a dead peer, so one that is missing is forgotten only if `mayForget`.
   */
  update(
    pool: Pick<SitePool, "name" | "members"> | undefined,
    inventories: Map<string, unknown>,
    mayForget: boolean,
  ): void {
    const before = pool?.name === this.saved.pool ? this.all : [];
    const addresses = new Map(pool?.members?.map(({ node, address }) => [node, address]));
    if (pool && !pool.members) {
      for (const { node, address } of before) if (!mayForget || inventories.has(node)) addresses.set(node, address);
      for (const [node, inventory] of inventories)
        addresses.set(node, addressIn(inventory) ?? addresses.get(node) ?? "");
    }
    const peers = [...addresses]
      .filter(([node, address]) => node !== this.nodeName && isIP(address) && !isWildcard(address))
      .sort(([a], [b]) => (a < b ? -1 : 1))
      .slice(0, MAX_PEERS)
      .map(
        ([node, address]): Peer =>
          before.find((peer) => peer.node === node && peer.address === address) ?? {
            node,
            address,
            verdict: "alive",
            since: new Date().toISOString(),
          },
      );
    const isSame = peers.length === this.all.length && peers.every((peer, index) => peer === this.all[index]);
    if (isSame) return;
    this.saved = { pool: pool?.name ?? "", peers };
    this.persisted.save(this.saved);
  }

  setVerdict(peer: Peer, verdict: Verdict): void {
    Object.assign(peer, { verdict, since: new Date().toISOString() });
    this.persisted.save(this.saved);
  }
}

/** The first InternalIP in a record that another hub wrote. */
function addressIn(inventory: unknown): string | undefined {
  const { addresses } = asObject(asObject(inventory).node);
  const entries = Array.isArray(addresses) ? addresses.map(asObject) : [];
  const address = entries.find(({ type }) => type === "InternalIP")?.address;
  return typeof address === "string" ? address : undefined;
}

/** Where the other members of the pool serve their site API. It is on disk, because etcd may be down when it is needed. */
import { isIP } from "node:net";
import { isDeepStrictEqual } from "node:util";
import { isWildcard, Notifier } from "../base/index.js";
import type { PoolApi, Records } from "../coordinator/index.js";
import { asObject, asString, NODE_ADDRESS, NODE_STATUS, OBJECT, readItem } from "../kube/index.js";
import { OwnView } from "../node/index.js";
import type { PersistedValue } from "../storage/index.js";
import type { SiteHub } from "./feature.js";

export interface Member {
  node: string;
  /** Empty if it is not known. */
  host: string;
  port: number;
}

type Address = Omit<Member, "node">;

export interface SavedMembers {
  pool: string;
  members: Member[];
}

/** The most members that a managed pool has. */
const MAX_MEMBERS = 250;

export class Members {
  private saved: SavedMembers = { pool: "", members: [] };
  private readonly records: Records<Address>;

  constructor(
    private readonly hub: SiteHub,
    private readonly poolApi: PoolApi,
    private readonly persisted: PersistedValue<SavedMembers>,
  ) {
    this.records = poolApi.records("site-api-v1");
  }

  get others(): readonly Member[] {
    return this.saved.pool === this.poolApi.site.pool?.name ? this.saved.members : [];
  }

  async load(): Promise<void> {
    this.saved = (await this.persisted.read()) ?? this.saved;
  }

  async run(signal: AbortSignal): Promise<void> {
    const { site, pool } = this.poolApi;
    const notifier = new Notifier(site.changed, pool.changed, this.records.changed);
    try {
      while (!signal.aborted) {
        if (site.pool) {
          this.records.publish({ host: await this.ownHost(), port: this.hub.settings["site-port"] });
          this.update();
        }
        await notifier.next(signal);
      }
    } finally {
      notifier.close();
    }
  }

  /** A managed pool lists its members' addresses itself. */
  private async ownHost(): Promise<string> {
    const host = this.hub.settings["site-bind-address"];
    if (!isWildcard(host)) return host;
    if (this.poolApi.site.pool?.members) return "";
    const internalIps = new OwnView(this.hub, "Node", (item, representation) =>
      readItem(item, representation)
        .message(OBJECT.status)
        .messages(NODE_STATUS.addresses)
        .flatMap((each) => (each.string(NODE_ADDRESS.type) === "InternalIP" ? each.string(NODE_ADDRESS.address) : [])),
    );
    return (await internalIps.read())?.[0]?.[0] ?? "";
  }

  private update(): void {
    const { nodeName, settings, cloud } = this.hub;
    const { site, pool } = this.poolApi;
    const [published, before] = [this.records.others(), this.others];
    const listed = new Map(site.pool?.members?.map(({ node, address }) => [node, address]));
    // An emptied etcd lacks the record of a dead member, which a list must still name.
    const mayForget = pool.role !== "pending" && cloud.link.state === "online";
    const seen = [...published.keys(), ...[...pool.running(), ...(mayForget ? [] : before)].map(({ node }) => node)];
    const members = [...new Set(site.pool?.members ? listed.keys() : seen)]
      .filter((node) => node !== nodeName)
      .sort()
      .slice(0, MAX_MEMBERS)
      .map((node): Member => {
        const { host, port } = asObject(published.get(node) ?? before.find((member) => member.node === node));
        const isPort = typeof port === "number" && Number.isInteger(port) && port > 0 && port < 65_536;
        return {
          node,
          host: isIP(asString(host)) ? asString(host) : (listed.get(node) ?? ""),
          port: isPort ? port : settings["site-port"],
        };
      });
    const saved = { pool: site.pool?.name ?? "", members };
    if (isDeepStrictEqual(saved, this.saved)) return;
    this.saved = saved;
    this.persisted.save(saved);
  }
}

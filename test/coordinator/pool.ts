import { type ControlPlane, type Etcd, type Site, startEtcd, startSite, until } from "../lab/index.js";

export interface PoolOptions {
  name?: string;
  /** How many hubs to start. The first one leads. */
  size?: number;
  /** One to share. It is not stopped with the pool. */
  etcd?: Etcd;
  /** More flags, asked for once for each hub. */
  args?: () => string[] | Promise<string[]>;
}

export interface LabPool {
  name: string;
  etcd: Etcd;
  sites: Site[];
  /** The flags that make a hub a member. */
  flags: string[];
  /** Starts one more hub, and waits until it has joined. */
  add(options?: Parameters<typeof startSite>[1], flags?: string[]): Promise<Site>;
  /** Waits until exactly one of `among` leads and the rest follow it. */
  leader(among?: Site[], timeoutMs?: number): Promise<Site>;
  stop(): Promise<void>;
}

let poolsStarted = 0;

export function poolFlags(name: string, etcdUrl: string): string[] {
  return ["--enable-coordinator", "--nodepool-name", name, "--coordinator-storage-addr", etcdUrl];
}

/** An etcd, and hubs that each have a link of their own. */
export async function startPool(cp: ControlPlane, options: PoolOptions = {}): Promise<LabPool> {
  const name = options.name ?? `shop-${++poolsStarted}`;
  const etcd = options.etcd ?? (await startEtcd());
  const sites: Site[] = [];
  const pool: LabPool = {
    name,
    etcd,
    sites,
    flags: poolFlags(name, etcd.url),
    async add(siteOptions = {}, flags = pool.flags) {
      const args = [...flags, ...((await options.args?.()) ?? []), ...(siteOptions.args ?? [])];
      const site = await startSite(cp, { ...siteOptions, args });
      sites.push(site);
      await until(async () => (await site.hub.status()).pool.role !== "pending", `${site.nodeName} to join`);
      return site;
    },
    leader(among = sites, timeoutMs = undefined) {
      const agreed = async () => {
        const states = await Promise.all(among.map(async ({ hub }) => (await hub.status()).pool));
        const [leader, ...others] = among.filter((_, index) => states[index].role === "leader");
        return others.length === 0 && states.every((state) => state.leader === leader?.nodeName) && leader;
      };
      return until(agreed, "one hub to lead", timeoutMs);
    },
    async stop() {
      await Promise.all(sites.map((site) => site.stop()));
      if (!options.etcd) await etcd.kill();
    },
  };
  const { size = 3 } = options;
  if (size === 0) return pool;
  await pool.add();
  await pool.leader();
  await Promise.all(Array.from({ length: size - 1 }, () => pool.add()));
  await pool.leader();
  return pool;
}

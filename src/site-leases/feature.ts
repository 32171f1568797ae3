import { autonomy, type PodInfo, type ReadinessIssue } from "../autonomy/index.js";
import { filters } from "../filters/index.js";
import type { Feature, Hub } from "../proxy/index.js";
import { PersistedValue } from "../storage/index.js";
import { CloudLeaseUsers, type LeaseUse } from "./cloud-lease-users.js";
import type { Lease } from "./contract.js";
import type { siteLeaseFlags } from "./flags.js";
import { Gate } from "./gate.js";
import { followNeed } from "./homes/needed.js";
import { cloudLeaseIssues, noHomeIssue } from "./readiness.js";
import { LeaseSetting } from "./setting.js";

/** The table has two records: the ConfigMap's last good value, and the pods that use a Lease in the cloud. */
const TABLE_BOUNDS = { entries: 2, bytes: 256 * 1024 };
/** Limits flash wear where pods take ever new Leases. */
const USERS_WRITE_INTERVAL_MS = 10_000;

const NOT_LOADED = {
  message: "the hub does not know yet where its site Leases live",
  hint: "bring the link up, so that it can read its settings",
};

export interface SiteLeasesApi {
  /** The Leases that live at the site. An empty namespace means all. It throws a 503 while their home is down. */
  list(namespace: string, signal: AbortSignal): Promise<Lease[]>;
}

export async function create(hub: Hub<typeof siteLeaseFlags>): Promise<Feature<SiteLeasesApi>> {
  const table = hub.storage.table("lease-setting-v1", "essential", TABLE_BOUNDS);
  const lastGood = new PersistedValue<string[]>(table, "patterns");
  const storedUsers = new PersistedValue<LeaseUse[]>(table, "users", USERS_WRITE_INTERVAL_MS);
  const { settingsConfigMap } = hub.use(filters);
  const setting = new LeaseSetting(hub, settingsConfigMap, lastGood);
  const users = new CloudLeaseUsers(storedUsers);
  const [need] = await Promise.all([followNeed(hub), setting.load(), users.load()]);
  const gate = new Gate(hub, setting, need, users);

  hub.use(autonomy).addCheck((pods: readonly PodInfo[] = []): ReadinessIssue[] => {
    const { site } = gate;
    const patterns = site?.homes.withheld() ?? setting.current.patterns;
    const named = { patterns, inConfigMap: setting.fromConfigMap ?? [], configMap: settingsConfigMap.description };
    const obstacle = patterns.length === 0 ? undefined : site ? site.homes.obstacle() : NOT_LOADED;
    return [
      ...(obstacle ? [noHomeIssue(obstacle)] : []),
      ...cloudLeaseIssues(pods, users, named),
      ...(site?.bypasses.issues() ?? []),
    ];
  });
  const status = (): object | undefined => {
    const { patterns, isSingleNodeSite } = setting.current;
    if (!gate.site && patterns.length === 0) return undefined;
    const bypassing = gate.site?.bypasses.list() ?? [];
    return { patterns, singleNodeSite: isSingleNodeSite, bypassing, ...gate.site?.homes.status() };
  };
  return {
    middleware: [gate.middleware],
    api: { list: (namespace, signal) => gate.list(namespace, signal) },
    status: { siteLeases: status },
    tasks: {
      "site Leases": (signal) => gate.run(signal),
      "site Leases' need": (signal) => need.run(signal),
      "site Leases' Node": (signal) => setting.followNode(signal),
      "site Leases' setting": (signal) => lastGood.run(signal),
      "users of the cloud's Leases": (signal) => storedUsers.run(signal),
    },
    stop: () => gate.site?.stop(),
  };
}

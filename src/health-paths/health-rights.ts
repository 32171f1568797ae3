import { LRUCache } from "lru-cache";
import { USER_AGENT } from "../base/index.js";
import { nodePrincipal, type Principal, tableKey } from "../cache/index.js";
import type { Cloud } from "../cloud/index.js";
import { hashKey, type RecordTable } from "../storage/index.js";

export const HEALTH_PATHS = ["/healthz", "/livez", "/readyz"];

const REFUSALS = [401, 403, 404];
/** How often the hub asks for an identity. It asks sooner after a failure or a refusal, as from a starting server. */
const ASK_EVERY_MS = { allowed: 60 * 60_000, otherwise: 60_000 };
/** Few identities use a listed client. One that is evicted is only asked about again. */
const MAX_IDENTITIES = 100;
const TIMEOUT_MS = 10_000;
const READY_NODE: Principal = { ...nodePrincipal("edgehub"), requireReady: true };

/** Remembers which identities the cloud lets read each health path. Some clusters hide them. */
export class HealthRights {
  private readonly asked = new LRUCache<string, true>({ max: MAX_IDENTITIES, ttl: ASK_EVERY_MS.allowed });

  constructor(
    private readonly table: RecordTable,
    private readonly cloud: Cloud,
  ) {}

  wasAllowed(principal: Principal, path: string): Promise<boolean> {
    return this.table.has(keyOf(principal, path));
  }

  /** Asks the cloud in the background. Cilium probes only after a silence, so its first probe comes in the outage. */
  learn(principal: Principal): void {
    const { identity } = principal;
    if (this.cloud.link.state === "offline" || this.asked.has(identity)) return;
    this.asked.set(identity, true);
    const ask = async (path: string): Promise<void> => {
      const status = await this.statusOf(principal, path);
      if (status !== 200) this.asked.set(identity, true, { ttl: ASK_EVERY_MS.otherwise });
      await this.note(principal, path, status);
    };
    // A disk fault is reported by the storage, and the next round tries again.
    void Promise.allSettled(HEALTH_PATHS.map(ask));
  }

  /** Records the cloud's answer. A starting server refuses everyone, so a ready one must confirm a refusal. */
  async note(principal: Principal, path: string, status: number): Promise<void> {
    const key = keyOf(principal, path);
    if (status === 200) await this.table.put(key, Buffer.alloc(0));
    if (!REFUSALS.includes(status) || !(await this.table.has(key))) return;
    // The node asks whether the server is ready, because this identity may be unable to.
    const again = (await this.statusOf(READY_NODE, "/version")) ? await this.statusOf(principal, path) : 0;
    if (REFUSALS.includes(again)) await this.table.delete(key);
  }

  /** Zero if the cloud did not answer. */
  private async statusOf({ credentialMode, credentials, requireReady }: Principal, path: string): Promise<number> {
    const answer = await this.cloud
      .request({
        credentialMode,
        method: "GET",
        path,
        headers: { "user-agent": USER_AGENT, ...credentials },
        requireReady,
        signal: AbortSignal.timeout(TIMEOUT_MS),
        account: { client: "edgehub", resource: path.slice(1), verb: "get" },
      })
      .catch(() => undefined);
    answer?.body.destroy();
    return answer?.status ?? 0;
  }
}

function keyOf(principal: Principal, path: string): string {
  return tableKey(principal, hashKey(principal.identity, path));
}

import { isIP } from "node:net";
import { Backoff, canonicalIp, Emitter, isWildcard, messageOf, sleepUntil } from "../base/index.js";
import type { Informer } from "../cache/index.js";
import type { Cloud } from "../cloud/index.js";
import { NODE_ADDRESS, NODE_STATUS, OBJECT, readItem } from "../kube/index.js";
import { ApiClient } from "./api-client.js";

const KUBERNETES_SERVICE = "/api/v1/namespaces/default/services/kubernetes";

/** An error from the server lasts until someone fixes it, so the backoff is long. A link change ends the wait. */
const RETRY_MS = { first: 2_000, max: 600_000 };
/**
 * How long to wait for the Node. Kubelet registers within seconds of a join, and waiting avoids a signing request that
 * lacks the Node's addresses.
 */
const REGISTRATION_WAIT_MS = 10_000;

/** The addresses that the serving certificate must name: the hub's own, the `kubernetes` Service's, and the Node's. */
export class ClusterAddresses {
  readonly changed = new Emitter();
  private service: { ips: string[]; readAt: number } | undefined;
  private failure = "";
  private lastNodeIps: string[] | undefined;

  constructor(
    private readonly cloud: Cloud,
    private readonly own: string[],
    /** Undefined if `own` has every address at which the hub listens. */
    private readonly node: Pick<Informer, "state" | "refusal" | "changed"> | undefined,
  ) {
    node?.changed.add(() => this.changed.emit());
  }

  /** Returns undefined until all the addresses are known. Pods do not need the Node's, so `shared` ones are left out. */
  current(shared: ReadonlySet<string>): string[] | undefined {
    const nodeIps = this.nodeIps()?.filter((ip) => isIP(ip) && !shared.has(canonicalIp(ip)));
    if (!this.service || !nodeIps) return undefined;
    return [...this.own, ...this.service.ips, ...nodeIps].filter((ip) => isIP(ip) && !isWildcard(ip)).map(canonicalIp);
  }

  /** Describes the addresses that are not known yet. */
  waitingFor(): string | undefined {
    if (!this.service) return `the address of the Service default/kubernetes${this.failure}`;
    return this.nodeIps() ? undefined : "its Node's addresses";
  }

  /** Reads the Service's address once, because it never changes. */
  async run(signal: AbortSignal): Promise<void> {
    const api = new ApiClient(this.cloud, "services", signal);
    const backoff = new Backoff(RETRY_MS.first, RETRY_MS.max);
    while (!signal.aborted) {
      try {
        const { spec } = await api.get<{ spec: { clusterIP: string } }>(KUBERNETES_SERVICE);
        this.service = { ips: [spec.clusterIP], readAt: performance.now() };
        return this.changed.emit();
      } catch (error) {
        this.failure = ` (${messageOf(error)})`;
        await sleepUntil(backoff.nextMs(), [this.cloud.linkChanged], signal);
      }
    }
  }

  private nodeIps(): string[] | undefined {
    if (!this.node) return [];
    const { state } = this.node;
    const [item] = state?.items() ?? [];
    if (!state || !item) {
      // The last known addresses stay valid while the Node is still loading or is being recreated.
      const isAbsent = state !== undefined || this.node.refusal !== undefined;
      const hasWaited = this.service && performance.now() - this.service.readAt > REGISTRATION_WAIT_MS;
      return this.lastNodeIps ?? (isAbsent && hasWaited ? [] : undefined);
    }
    const ips = readItem(item, state.representation)
      .message(OBJECT.status)
      .messages(NODE_STATUS.addresses)
      .filter((address) => address.string(NODE_ADDRESS.type) === "InternalIP")
      .map((address) => address.string(NODE_ADDRESS.address));
    if (ips.length > 0) this.lastNodeIps = ips;
    return this.lastNodeIps ?? [];
  }
}

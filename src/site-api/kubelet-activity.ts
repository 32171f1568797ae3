/** What kubelet's requests show: that it runs, and the pod statuses that the cloud has not taken. */
import type { Socket } from "node:net";
import { LRUCache } from "lru-cache";
import { isKubelet } from "../cache/index.js";
import { keyOf, type RawObject, type Representation } from "../kube/index.js";
import { kubeletRead, TYPES } from "../node/index.js";
import { cloudStatusOf, isRequestTo, type Middleware, onWrite, type Write } from "../proxy/index.js";

/** Kubelet reads a pod and sends the difference, so its status is `patch` applied to `base`. */
export interface StatusReport {
  base: RawObject;
  representation: Representation;
  patch: string;
}

/** A full node's patches take a tenth of this. */
const REPORTS = { max: 1_000, maxSize: 4 * 1024 * 1024 };
/** Kubelet renews its Lease and reads its Node every 10 s. */
const SILENCE_MS = 30_000;
/** The cloud gives a silent node this long too. */
const LOST_MS = 50_000;

export class KubeletActivity {
  /** By pod. Kubelet repeats a refused patch every 10 s, so none is stored on disk. */
  private reports: LRUCache<string, StatusReport> | undefined;
  private lastSocket: Socket | undefined;
  private heardAt = performance.now();

  /** A kubelet that has died has closed its connections, and one that hangs is silent. */
  get isRunning(): boolean {
    return this.lastSocket?.destroyed === false && performance.now() - this.heardAt < SILENCE_MS;
  }

  get isLost(): boolean {
    return performance.now() - this.heardAt > LOST_MS;
  }

  readonly middleware: Middleware = (context, next) => {
    if (!isKubelet(context.principal)) return next(context);
    this.lastSocket = context.message.socket;
    this.heardAt = performance.now();
    return this.observeStatus(context, next);
  };

  /** A report is void once the cloud has a newer version of the pod. */
  reportOf(pod: RawObject): StatusReport | undefined {
    const report = this.reports?.get(keyOf(pod));
    return report?.base.uid === pod.uid && report.base.version >= pod.version ? report : undefined;
  }

  private readonly observeStatus = onWrite(
    (request) => isRequestTo(request, "patch", "", "pods", "status"),
    async (write, send) => {
      const answer = await send().catch(async (error) => {
        await this.note(write);
        throw error;
      });
      if ((cloudStatusOf(answer) ?? 503) < 300) this.reports?.delete(keyOf(write.request));
      else await this.note(write);
      return answer;
    },
  );

  private async note({ cache, principal, request, body }: Write): Promise<void> {
    const read = kubeletRead(TYPES.Pod, request.namespace, request.name);
    const cached = await cache.get(principal, read).catch(() => undefined);
    if (cached?.kind !== "present") return;
    this.reports ??= new LRUCache({ ...REPORTS, sizeCalculation: ({ patch }) => patch.length + 1 });
    this.reports.set(keyOf(request), {
      base: cached.item,
      representation: cached.view.record.representation,
      patch: body.toString(),
    });
  }
}

/**
 * Keeps the node alive in the cloud during a drill. Kubelet's Lease goes there as usual. Its status patches get the
 * offline answer, so that no pod starts only because the cloud took one, and the cloud gets a copy past the cache.
 *
 * A patch is the difference from what kubelet last read, which the cloud may no longer have. So a copy is made whole.
 */
import { Emitter, type Log, messageOf } from "../base/index.js";
import { type Api, isKubelet, NODE_IDENTITY } from "../cache/index.js";
import type { Cloud } from "../cloud/index.js";
import { registryOf } from "../container-runtime/index.js";
import { asObject, isLeaseWrite, isNodeLease, type JsonObject, parseObject, resourcePath } from "../kube/index.js";
import { TYPES } from "../node/index.js";
import { strategicMerge } from "../offline-writes/index.js";
import {
  isForObjects,
  isRequestTo,
  type Middleware,
  onWrite,
  type ProxyResponse,
  statusOf,
  type Write,
} from "../proxy/index.js";
import type { Baseline, BaselinePod } from "./baseline.js";
import type { Condition, PodJson, PodStatus } from "./objects.js";
import { pullIn } from "./pulls.js";

export interface KubeletWritesOptions {
  nodeName: string;
  /** A link that the drill does not cut, and calls through it. */
  cloud: Cloud;
  api: Api;
  /** Undefined if the drill could not start. */
  baseline: Promise<Baseline | undefined>;
  siteRegistries: string[];
  log: Log;
}

const STRATEGIC_MERGE = "application/strategic-merge-patch+json";
/** Controllers in the cloud own all other conditions, such as readiness gates. */
const KUBELET_CONDITIONS = /^(PodScheduled|PodReadyToStartContainers|Initialized|Ready|ContainersReady|PodResize.*)$/;

export class KubeletWrites {
  /** The status that kubelet last reported for each pod, by UID. */
  readonly reported = new Map<string, PodStatus>();
  /** The patch that was last copied for each pod, by UID. Kubelet repeats a refused one every ten seconds. */
  readonly copied = new Map<string, string>();
  readonly baselineChanged = new Emitter();
  /** When kubelet last sent anything, on the monotonic clock. */
  heardAt = performance.now();

  constructor(private readonly options: KubeletWritesOptions) {}

  readonly handle: Middleware = (context, next) => {
    if (context.principal.identity !== NODE_IDENTITY || !isForObjects(context)) return next(context);
    const { nodeName, cloud } = this.options;
    const { request, principal } = context;
    if (isKubelet(principal)) this.heardAt = performance.now();
    const isHeartbeat = isLeaseWrite(request, nodeName) || (request.verb === "get" && isNodeLease(request, nodeName));
    return isHeartbeat ? next({ ...context, cloud }) : this.observe(context, next);
  };

  private readonly observe = onWrite(
    (request, principal) =>
      isKubelet(principal) &&
      (request.resource === "events" ||
        ["nodes", "pods"].some((resource) => isRequestTo(request, "patch", "", resource, "status"))),
    async (write, send) => {
      let answer: ProxyResponse | undefined;
      try {
        answer = await send();
        return answer;
      } finally {
        await this.note(write, answer && statusOf(answer)).catch((error) =>
          this.options.log.warn(
            { cause: messageOf(error) },
            "a write of kubelet's did not reach the cloud in the drill",
          ),
        );
      }
    },
  );

  private async note(write: Write, status = 503): Promise<void> {
    const { request, contentType, body } = write;
    const baseline = await this.options.baseline;
    if (!baseline) return;
    if (request.resource === "events") return this.notePull(write, baseline);
    if (!contentType.startsWith(STRATEGIC_MERGE) || (status >= 300 && status < 500)) return;
    const patch = parseObject(body);
    if (request.resource === "nodes")
      return request.name === this.options.nodeName ? this.copyNode(write, patch, baseline, status < 300) : undefined;
    const pod = baseline.pods.find(({ namespace, name }) => namespace === request.namespace && name === request.name);
    if (pod && pod.uid === (asObject(patch.metadata).uid ?? pod.uid)) await this.copyPod(write, patch, pod);
  }

  /** The conditions are sent whole, which also repairs a Node that the cloud marked `Unknown` during a reboot. */
  private async copyNode({ signal }: Write, patch: JsonObject, baseline: Baseline, isApplied: boolean): Promise<void> {
    const status = asObject(patch.status);
    const known = new Map(baseline.conditions.map((condition) => [condition.type, condition]));
    const conditions = [status.conditions ?? []]
      .flat()
      .map(asObject)
      .map((change) => ({ ...known.get(String(change.type)), ...change }));
    for (const condition of isApplied ? (conditions as Condition[]) : []) known.set(condition.type, condition);
    const statuses = (list: Condition[]): string => list.map((each) => each.status).join();
    const hasChanged = statuses([...known.values()]) !== statuses(baseline.conditions);
    baseline.conditions = [...known.values()];
    if (hasChanged) this.baselineChanged.emit();
    if (Object.keys(status).length === 0) return;
    // Labels and annotations are left out, because the journal delivers them.
    const body = { status: { ...status, ...(conditions.length > 0 && { conditions }) } };
    const path = `${resourcePath(TYPES.Node, "", this.options.nodeName)}/status`;
    await this.options.api({ verb: "patch", resource: "nodes", path, contentType: STRATEGIC_MERGE, body }, signal);
  }

  private async copyPod({ signal, body: sent }: Write, patch: JsonObject, pod: BaselinePod): Promise<void> {
    const { api } = this.options;
    const status: PodStatus = strategicMerge(pod.status, asObject(patch.status));
    this.reported.set(pod.uid, status);
    if (this.copied.get(pod.uid) === sent.toString()) return;
    const path = resourcePath(TYPES.Pod, pod.namespace, pod.name);
    const current = (await api({ verb: "get", resource: "pods", path }, signal)) as PodJson;
    if (current.metadata.uid !== pod.uid) return;
    const conditions = [
      ...(status.conditions ?? []).filter(({ type }) => KUBELET_CONDITIONS.test(type)),
      ...(current.status?.conditions ?? []).filter(({ type }) => !KUBELET_CONDITIONS.test(type)),
    ];
    const body = [
      { op: "replace", path: "/metadata/resourceVersion", value: current.metadata.resourceVersion },
      { op: "replace", path: "/status", value: { ...status, conditions } },
    ];
    await api({ verb: "patch", resource: "pods", path: `${path}/status`, body }, signal);
    this.copied.set(pod.uid, sent.toString());
  }

  private notePull(write: Write, { pods }: Baseline): void {
    const pull = pullIn(write);
    const pod = pods.find(({ namespace, name }) => namespace === write.request.namespace && name === pull?.pod);
    if (!pull || !pod || pod.pulled || this.options.siteRegistries.includes(registryOf(pull.image))) return;
    pod.pulled = pull.image;
    this.baselineChanged.emit();
  }
}

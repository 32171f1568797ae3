import { LRUCache } from "lru-cache";
import { isKubelet, NODE_IDENTITY, type Principal } from "../cache/index.js";
import { isWhole, keyOf, type ResourceRequest } from "../kube/index.js";
import {
  cloudStatusOf,
  type Middleware,
  onWrite,
  type ProxyResponse,
  type Transformer,
  type Write,
} from "../proxy/index.js";
import type { CachedObjects } from "./cached-objects.js";
import type { OwnPodStates } from "./own-pod-states.js";
import { MAX_PODS_OF_A_NODE } from "./pod-endpoint-state.js";
import { type PodState, patched, stateOf } from "./pod-state.js";

/** Kubelet's patch follows its GET at once, unless its own rate limit holds it back. */
const PATCH_FOLLOWS_MS = 10_000;
/** Kubelet sends a patch that failed again every 10 s. After more than two such rounds, it has none to send. */
const NO_PATCH_MS = 25_000;

/**
 * Reads pods' states from kubelet's requests. For each change it GETs the pod and sends the difference as a patch, so
 * the state is that very pod plus the patch, and never one patch upon another. With no difference it sends nothing.
 */
export class KubeletReports {
  private readonly given = new LRUCache<string, PodState>({ max: MAX_PODS_OF_A_NODE, ttl: PATCH_FOLLOWS_MS });
  /** Pods with a pending fact that kubelet has read, and not patched since. */
  private readonly unpatched = new LRUCache<string, { pod: PodState; since: number }>({ max: MAX_PODS_OF_A_NODE });

  constructor(
    private readonly nodeName: string,
    private readonly cached: Pick<CachedObjects, "pod">,
    private readonly facts: OwnPodStates,
  ) {}

  /** A lens that only looks. */
  transformerFor(request: ResourceRequest, principal: Principal): Transformer | undefined {
    if (!isPod(request, "get", "") || !isKubelet(principal)) return undefined;
    return {
      apply: (item, representation) => {
        if (isWhole(representation)) this.noteGiven(stateOf(item, representation));
        return item;
      },
    };
  }

  /** Reads kubelet's status patches, and changes nothing. */
  readonly middleware: Middleware = onWrite(
    (request, principal) => isPod(request, "patch", "status") && principal.identity === NODE_IDENTITY,
    async (write, send) => {
      // The pod is looked up now, as the cloud's answer will replace it.
      const pod = await this.patchedPod(write.request);
      let answer: ProxyResponse | undefined;
      try {
        answer = await send();
        return answer;
      } finally {
        await this.notePatch(write, pod, cloudStatusOf(answer));
      }
    },
  );

  /** The pod that a patch is meant for, as kubelet last read it. */
  async patchedPod(request: ResourceRequest): Promise<PodState | undefined> {
    const key = keyOf(request);
    const given = this.given.get(key);
    this.given.delete(key);
    this.unpatched.delete(key);
    return given ?? this.cached.pod(request.namespace, request.name);
  }

  private async notePatch(
    { contentType, body }: Write,
    pod: PodState | undefined,
    status: number | undefined,
  ): Promise<void> {
    const cloudHasIt = status !== undefined && status < 300;
    const isRefused = status !== undefined && status >= 300 && status < 500 && status !== 429 && status !== 401;
    const after = pod?.node === this.nodeName && !isRefused && patched(pod, contentType, body);
    if (after) await this.facts.learn(after, pod, cloudHasIt);
  }

  /** A pod that kubelet read and then left alone is as kubelet read it. */
  async heedSilence(now = performance.now()): Promise<void> {
    const overdue = [...this.unpatched].filter(([, { since }]) => now - since >= NO_PATCH_MS);
    for (const [key] of overdue) this.unpatched.delete(key);
    await Promise.all(overdue.map(([, { pod }]) => this.facts.confirm(pod)));
  }

  private noteGiven(pod: PodState): void {
    const key = keyOf(pod);
    this.given.set(key, pod);
    if (this.facts.isPending(pod.uid))
      this.unpatched.set(key, { pod, since: this.unpatched.get(key)?.since ?? performance.now() });
  }
}

function isPod(request: ResourceRequest, verb: string, subresource: string): boolean {
  return (
    request.verb === verb && request.group === "" && request.resource === "pods" && request.subresource === subresource
  );
}

import { LRUCache } from "lru-cache";
import { isKubelet, NODE_IDENTITY, type Principal } from "../cache/index.js";
import { isWhole, keyOf, type ResourceRequest } from "../kube/index.js";
import {
  cloudStatusOf,
  isRequestTo,
  type Middleware,
  onWrite,
  type ProxyResponse,
  type Transformer,
  type Write,
} from "../proxy/index.js";
import type { CachedObjects } from "./cached-objects.js";
import type { OwnPodStates } from "./own-pod-states.js";
import { applyStatusPatch, type ParsedPod, parsePod } from "./parsed-pod.js";
import { MAX_PODS_PER_NODE } from "./pod-endpoint-state.js";

/** Kubelet's patch follows its GET at once, unless its own rate limiter delays it. */
const READ_TO_PATCH_MS = 10_000;
/** Kubelet retries a failed patch every 10 s. If two rounds pass without one, it has nothing to send. */
const NO_PATCH_MS = 25_000;

/**
 * Derives pod states from kubelet's requests. For each change, kubelet GETs the pod and sends the difference as a
 * patch, or nothing if there is none. So a patch is applied to the pod that kubelet read, never to an earlier patch.
 */
export class KubeletReports {
  private readonly lastRead = new LRUCache<string, ParsedPod>({ max: MAX_PODS_PER_NODE, ttl: READ_TO_PATCH_MS });
  /** The pods with a pending state that kubelet has read and has not patched since. */
  private readonly unpatched = new LRUCache<string, { pod: ParsedPod; since: number }>({ max: MAX_PODS_PER_NODE });

  constructor(
    private readonly nodeName: string,
    private readonly cached: Pick<CachedObjects, "pod">,
    private readonly states: OwnPodStates,
  ) {}

  /** Returns a transformer that records the pod that kubelet reads, and changes nothing. */
  transformerFor(request: ResourceRequest, principal: Principal): Transformer | undefined {
    if (!isRequestTo(request, "get", "", "pods") || !isKubelet(principal)) return undefined;
    return {
      apply: (item, representation) => {
        if (isWhole(representation)) this.noteRead(parsePod(item, representation));
        return item;
      },
    };
  }

  /** Reads kubelet's status patches, and changes nothing. */
  readonly middleware: Middleware = onWrite(
    (request, principal) => isRequestTo(request, "patch", "", "pods", "status") && principal.identity === NODE_IDENTITY,
    async (write, send) => {
      // Look up the pod first, because the cloud's response will replace it in the cache.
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
  private async patchedPod(request: ResourceRequest): Promise<ParsedPod | undefined> {
    const key = keyOf(request);
    const lastRead = this.lastRead.get(key);
    this.lastRead.delete(key);
    this.unpatched.delete(key);
    return lastRead ?? this.cached.pod(request.namespace, request.name);
  }

  private async notePatch(
    { contentType, body }: Write,
    pod: ParsedPod | undefined,
    status: number | undefined,
  ): Promise<void> {
    const cloudHasIt = status !== undefined && status < 300;
    const isRefused = status !== undefined && status >= 300 && status < 500 && status !== 429 && status !== 401;
    const after = pod?.node === this.nodeName && !isRefused && applyStatusPatch(pod, contentType, body);
    if (after) await this.states.record(after, pod, cloudHasIt);
  }

  /** Confirms the pods that kubelet read and did not patch, as their status must be the one that it read. */
  async confirmUnpatched(now = performance.now()): Promise<void> {
    const overdue = [...this.unpatched].filter(([, { since }]) => now - since >= NO_PATCH_MS);
    for (const [key] of overdue) this.unpatched.delete(key);
    await Promise.all(overdue.map(([, { pod }]) => this.states.confirm(pod)));
  }

  private noteRead(pod: ParsedPod): void {
    const key = keyOf(pod);
    this.lastRead.set(key, pod);
    if (this.states.isPending(pod.uid))
      this.unpatched.set(key, { pod, since: this.unpatched.get(key)?.since ?? performance.now() });
  }
}

import { type Cache, NODE_IDENTITY, type View } from "../cache/index.js";
import { nameIn } from "../kube/index.js";
import { KUBELET, TYPES } from "../node/index.js";
import type { RecordTable } from "../storage/index.js";
import type { Finding } from "./check-dependencies.js";
import { keyOfQuery } from "./dependencies.js";
import type { PodFacts } from "./references.js";
import { requestOfToken } from "./stored-tokens.js";

const SWEPT = [
  TYPES.ConfigMap,
  TYPES.Secret,
  TYPES.PersistentVolumeClaim,
  TYPES.PersistentVolume,
  TYPES.VolumeAttachment,
];

/** Eviction spares all that kubelet has read. This takes away what it read for pods that have left the node. */
export class Sweeper {
  removed = 0;
  /** What had no pod at the last sweep. It goes at the next, so that a list a moment behind does no harm. */
  private suspects = new Set<View | string>();
  /** The UID of each token's pod, by its key. Empty for a token that is not the node's, or not for a pod. */
  private tokenPods = new Map<string, string>();

  constructor(
    private readonly cache: Cache,
    private readonly tokens: RecordTable,
  ) {}

  /** `pods` must be all of the node's pods, from a live list, and `findings` their survey. */
  async sweep(pods: PodFacts[], findings: Finding[]): Promise<void> {
    const orphans = [...this.orphanedViews(findings), ...(await this.orphanedTokens(pods))];
    const confirmed = orphans.filter((orphan) => this.suspects.has(orphan));
    this.suspects = new Set(orphans);
    for (const orphan of confirmed) {
      this.removed++;
      if (typeof orphan === "string") await this.tokens.delete(orphan);
      else if (orphan.record.clients.every((client) => client === KUBELET.client)) await this.cache.drop(orphan);
      // Its other readers keep it, for as long as eviction lets them.
      else await this.cache.amend(orphan, { pinned: false });
    }
  }

  private orphanedViews(findings: Finding[]): View[] {
    const wanted = new Set(findings.map(({ need }) => need.key));
    // A claim or volume that is not on disk may refer to anything that kubelet read with a GET.
    const isWhole = !findings.some(({ need, pod, found }) => pod && need.kind === "object" && found.kind === "unknown");
    return SWEPT.flatMap((type) => this.cache.catalog.about(NODE_IDENTITY, type)).filter((view) => {
      const { pinned, tombstone, spec } = view.record;
      if (!pinned || tombstone || !nameIn(spec.query) || this.cache.reflectorOf(view)) return false;
      return !wanted.has(keyOfQuery(spec.query)) && (isWhole || !spec.single);
    });
  }

  private async orphanedTokens(pods: PodFacts[]): Promise<string[]> {
    const tokenPods = new Map<string, string>();
    for (const key of await this.tokens.keys()) {
      const held = this.tokenPods.has(key) ? undefined : await this.tokens.get(key);
      const uid = held ? (requestOfToken(key, held.value)?.boundTo.uid ?? "") : this.tokenPods.get(key);
      if (uid !== undefined) tokenPods.set(key, uid);
    }
    this.tokenPods = tokenPods;
    const present = new Set(pods.map(({ uid }) => uid));
    return [...tokenPods].filter(([, uid]) => uid && !present.has(uid)).map(([key]) => key);
  }
}

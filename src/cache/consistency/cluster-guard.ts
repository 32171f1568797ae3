/**
 * Resets the cache when the cloud is another cluster, or was restored from a backup. Neither shows on a resumed
 * watch, so the cloud is checked each time that the link returns.
 *
 * A reset needs proof. The cloud is another cluster only if it has none of the UIDs that the hub knows. It was
 * restored only if a consistent read gives an older resourceVersion than the cache holds. A resource with a version
 * counter of its own, such as Events in a second etcd, can go back alone, and then loses only its own views.
 */
import { Backoff, Emitter, type Log, waitAtMost } from "../../base/index.js";
import { LinkError } from "../../cloud/index.js";
import { groupResource, nameIn, type Query, queryForName, WireError } from "../../kube/index.js";
import type { RecordTable } from "../../storage/index.js";
import type { CacheStorage } from "../persistence/cache-storage.js";
import { NODE_IDENTITY, nodePrincipal, type Principal } from "../principal.js";
import type { CloudSource, ListProbe } from "../source/cloud-source.js";
import { UpstreamStatusError } from "../source/source.js";
import type { MutableView } from "../views/view.js";

/** Every cluster has this Service, and every node may read it. Its UID changes only if someone deletes it. */
const KUBERNETES_SERVICE = queryForName({ group: "", version: "v1", resource: "services" }, "default", "kubernetes");
const LEASES = { group: "coordination.k8s.io", version: "v1", resource: "leases" };
/** Long enough for a new connection on a slow link. A dead one fails sooner by itself. */
const REQUEST_TIMEOUT_MS = 30_000;
/** A check this recent is still valid, because no cluster is restored so quickly. */
const FRESH_MS = 1_000;
/** The pause after a check that the server refused, as when it is overloaded. */
const RETRY_MS = { first: 1_000, max: 30_000 };
/** Each check yields three UIDs. Older ones serve only to recognise the name by which a pool peer knows the cluster. */
const MAX_UIDS = 16;
/** How many cached objects are looked for in the cloud, one for each resource, before it counts as another cluster. */
const MAX_SAMPLES = 8;

const PRINCIPAL = nodePrincipal("edgehub");

export type ResetReason = "another-cluster" | "restored";

export class ClusterGuard {
  /** Versions up to this one may be from before a reset. Each reset raises it. */
  voidUpTo = 0;
  /** The name of the cached cluster: the newest UID of its `kubernetes` Service. Empty until the first check. */
  cluster = "";
  readonly wasReset = new Emitter<[ResetReason]>();
  /** UIDs that this cluster has had, oldest first. */
  private uids: string[] = [];
  private readonly table: RecordTable;
  private checkedAt = 0;
  private currentCheck: Promise<void> | undefined;
  private readonly backoff = new Backoff(RETRY_MS.first, RETRY_MS.max);
  private passedCheck: Promise<void> | undefined;
  private retryTimer: NodeJS.Timeout | undefined;

  constructor(
    private readonly cloud: Pick<CloudSource, "probeList" | "object" | "origin">,
    private readonly storage: CacheStorage,
    private readonly log: Log,
  ) {
    this.table = storage.table("cluster", "essential", { entries: 3, bytes: 4096 }, false);
  }

  /** Whether the last check passed and is still valid. */
  get isVerified(): boolean {
    return this.currentCheck !== undefined && this.currentCheck === this.passedCheck;
  }

  /** Whether `name` is or was a name of the cluster that the cache is from. */
  isCluster(name: string): boolean {
    return name === this.cluster || this.uids.includes(name);
  }

  /** Makes the next `verify` ask the cloud again. */
  markUnverified(): void {
    this.currentCheck = undefined;
  }

  /** Skips that after a very recent check, because one broken connection ends many watches at once. */
  markUnverifiedUnlessFresh(): void {
    if (performance.now() - this.checkedAt > FRESH_MS) this.markUnverified();
  }

  /** Rejects if the cloud could not be asked. The check is then repeated in the background. */
  verify(): Promise<void> {
    if (this.currentCheck) return this.currentCheck;
    this.checkedAt = performance.now();
    const checking: Promise<void> = this.check().then(
      () => {
        this.passedCheck = checking;
        this.backoff.reset();
      },
      (error) => {
        this.retryLater(checking, error);
        throw error;
      },
    );
    this.currentCheck = checking;
    return checking;
  }

  /** A `verify` for a client's request: it never rejects, and waits at most `ms`. */
  tryVerify(ms: number): Promise<void> {
    return waitAtMost(ms, this.verify());
  }

  /**
   * Call it when a consistent list was older than `checkpoint`. It asks again, and erases if the cloud has gone back.
   */
  async checkVersion(query: Query, principal: Principal, checkpoint: number): Promise<void> {
    await this.compareVersion(query, principal, checkpoint, await this.probeList(KUBERNETES_SERVICE));
  }

  async voidThrough(version: number): Promise<void> {
    if (version <= this.voidUpTo) return;
    this.voidUpTo = version;
    await this.table.put("void", Buffer.from(String(version)));
  }

  /** Loads the guard's stored state. */
  async loadState(): Promise<void> {
    const read = async (key: string): Promise<string | undefined> => (await this.table.get(key))?.value.toString();
    const [voidUpTo, cluster, uids] = [await read("void"), await read("uid"), await read("uids-v1")];
    this.voidUpTo ||= Number(voidUpTo ?? 0);
    this.cluster ||= cluster ?? "";
    if (this.uids.length === 0) this.uids = uids?.split(" ") ?? [];
  }

  private retryLater(failed: Promise<void>, error: unknown): void {
    if (this.currentCheck !== failed) return;
    // A link failure put no load on the server, so the next request may try again at once.
    const reused = error instanceof LinkError && error.failure !== "unhealthy" ? undefined : failed;
    this.currentCheck = reused;
    const retry = (): void => {
      if (this.currentCheck === reused) this.markUnverified();
      if (this.cloud.origin()) this.verify().catch(() => {});
    };
    clearTimeout(this.retryTimer);
    this.retryTimer = setTimeout(retry, this.backoff.nextMs()).unref();
  }

  private async check(): Promise<void> {
    await this.loadState();
    // The checkpoints are read first, so that a view which advances meanwhile does not seem newer than the cloud.
    const held = this.newestOfEachResource();
    const probing = this.probeList(KUBERNETES_SERVICE);
    // One request may succeed when the other is refused.
    const [probed, lease] = await Promise.allSettled([probing, this.isLeaseOlder()]);
    const service = probed.status === "fulfilled" ? probed.value : undefined;
    if (service && (await this.isAnotherCluster(service, held))) {
      await this.reset("another-cluster", "the cloud is another cluster");
      [this.cluster, this.uids] = ["", []];
    } else if (lease.status === "fulfilled" && lease.value) {
      await this.reset("restored", "the node's Lease has gone back, so the cloud was restored from a backup");
    } else {
      await probing;
      for (const { view, checkpoint } of held) {
        if (!view.isDropped && checkpoint > (service?.version ?? 0))
          await this.compareVersion(view.record.spec.query, PRINCIPAL, checkpoint, service);
      }
    }
    if (service) await this.saveUids(service);
    if (lease.status === "rejected") throw lease.reason;
  }

  private async isAnotherCluster({ uid, flowUids }: ListProbe, held: { view: MutableView }[]): Promise<boolean> {
    if (!this.cluster || [uid ?? "", ...flowUids].some((each) => this.isCluster(each))) return false;
    if (!uid) throw new Error("the Service default/kubernetes is missing");
    // The hub knows no other UIDs if the server has no priority and fairness, or if an older release wrote the cache.
    const samples = held.filter(({ view }) => view.record.count > 0).slice(0, MAX_SAMPLES);
    for (const { view } of samples) {
      const item = (await view.read())?.sorted().findLast((each) => each.uid && each.uid !== this.cluster);
      if (!item) continue;
      const { spec } = view.record;
      const query = queryForName(spec.query, item.namespace, item.name);
      const now = await this.tryRequest((principal, signal) =>
        this.cloud.object({ ...spec, query, asked: "metadata-protobuf" }, principal, signal),
      );
      if (now?.kind === "object" && now.item.uid === item.uid) return false;
    }
    return true;
  }

  private async saveUids({ uid, flowUids }: ListProbe): Promise<void> {
    if (!uid) return;
    const newest = [uid, ...flowUids];
    const earlier = new Set([...this.uids, this.cluster].filter(Boolean));
    this.uids = [...[...earlier].filter((each) => !newest.includes(each)), ...newest].slice(-MAX_UIDS);
    this.cluster = uid;
    await Promise.all([
      this.table.put("uid", Buffer.from(uid)),
      this.table.put("uids-v1", Buffer.from(this.uids.join(" "))),
    ]);
  }

  /** `before` is an earlier probe of the `kubernetes` Service. */
  private async compareVersion(
    query: Query,
    principal: Principal,
    checkpoint: number,
    before?: ListProbe,
  ): Promise<void> {
    const own = await this.probeList(query, principal);
    if (!own || own.version === 0 || own.version >= checkpoint) return;
    const after = before && (await this.probeList(KUBERNETES_SERVICE));
    const sharesCounter = !before || !after || (before.version <= own.version && own.version <= after.version);
    if (sharesCounter)
      return this.reset(
        "restored",
        "the cloud is at an older version than the cache, so it was restored from a backup",
      );
    const resource = groupResource(query);
    this.log.warn({ resource }, "a resource has gone back to an older version, so its views are dropped");
    const { catalog } = this.storage;
    const views = catalog.all().filter(({ record }) => groupResource(record.spec.query) === resource);
    await Promise.all(views.map((view) => catalog.drop(view)));
    catalog.refetchPinned(views.map(({ record }) => record));
  }

  private async reset(reason: ResetReason, cause: string): Promise<void> {
    this.log.warn({ cause }, "resetting the cache");
    const views = this.storage.catalog.all();
    const newest = views.reduce((max, { record }) => Math.max(max, record.checkpoint), 0);
    await Promise.all([this.voidThrough(Math.max(newest, this.voidUpTo + 1)), this.storage.forgetCluster()]);
    this.storage.catalog.refetchPinned(views.map(({ record }) => record));
    this.wasReset.emit(reason);
  }

  /**
   * A restored cloud soon passes its old resourceVersion, and then looks normal. But only this node renews its Lease,
   * so the Lease stays as the backup had it until kubelet reads it again, and that read waits for this check.
   */
  private async isLeaseOlder(): Promise<boolean> {
    const held = this.storage.catalog
      .about(NODE_IDENTITY, LEASES)
      .find(({ record: { spec, pinned, count } }) => pinned && spec.single && count === 1 && nameIn(spec.query));
    if (!held) return false;
    const { spec, checkpoint } = held.record;
    const now = await this.tryRequest((principal, signal) => this.cloud.object(spec, principal, signal));
    return now?.kind === "object" && now.item.version > 0 && now.item.version < checkpoint;
  }

  private newestOfEachResource(): { view: MutableView; checkpoint: number }[] {
    const newest = new Map<string, { view: MutableView; checkpoint: number }>();
    for (const view of this.storage.catalog.all()) {
      const { spec, checkpoint } = view.record;
      const resource = groupResource(spec.query);
      if (spec.identity !== NODE_IDENTITY || checkpoint <= (newest.get(resource)?.checkpoint ?? 0)) continue;
      newest.set(resource, { view, checkpoint });
    }
    return [...newest.values()];
  }

  private probeList(query: Query, principal = PRINCIPAL): Promise<ListProbe | undefined> {
    const probing = this.tryRequest((by, signal) => this.cloud.probeList(query, by, signal), principal);
    // A broken aggregated API may fail for weeks, and must not keep the check from ending.
    return probing.catch((error) => {
      if (query === KUBERNETES_SERVICE || !(error instanceof UpstreamStatusError) || error.status === 429) throw error;
      return undefined;
    });
  }

  /** Returns undefined if the cloud refuses for good, and throws if a retry may succeed. */
  private async tryRequest<Result>(
    request: (principal: Principal, signal: AbortSignal) => Promise<Result>,
    principal = PRINCIPAL,
  ): Promise<Result | undefined> {
    try {
      return await request(principal, AbortSignal.timeout(REQUEST_TIMEOUT_MS));
    } catch (error) {
      const status = error instanceof UpstreamStatusError ? error.status : undefined;
      if (status === 403 && !principal.requireReady)
        return this.tryRequest(request, { ...principal, requireReady: true });
      if (error instanceof WireError || (status && status < 429)) return undefined;
      throw error;
    }
  }
}

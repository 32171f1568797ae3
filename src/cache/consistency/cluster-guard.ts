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
import { groupResource, nameIn, type Query, queryForName, queryPath, WireError } from "../../kube/index.js";
import type { RecordTable } from "../../storage/index.js";
import type { CacheStorage } from "../persistence/cache-storage.js";
import { NODE_IDENTITY, nodePrincipal, type Principal } from "../principal.js";
import type { CloudSource, Glance } from "../source/cloud-source.js";
import { UpstreamStatusError } from "../source/source.js";
import type { MutableView } from "../views/view.js";
import { viewKey } from "../views/view-record.js";

/** Every cluster has this Service, and every node may read it. It gets a new UID only if someone deletes it. */
const LANDMARK = queryForName({ group: "", version: "v1", resource: "services" }, "default", "kubernetes");
const LEASES = { group: "coordination.k8s.io", version: "v1", resource: "leases" };
/** Long enough for a new connection on a slow link. A dead one fails sooner by itself. */
const REQUEST_LIMIT_MS = 30_000;
/** No cluster is restored in less time than this. */
const FRESH_MS = 1_000;
/** The pause after a check that the server refused, as when it is overloaded. */
const RETRY_MS = { first: 1_000, max: 30_000 };
/** Each check gives three. Older ones help only to recognise the name by which a pool's peer knows the cluster. */
const MAX_UIDS = 16;
/** How many cached objects are looked for in the cloud, one for each resource, before it counts as another cluster. */
const MAX_SAMPLES = 8;

const PRINCIPAL = nodePrincipal("edgehub");

export type ResetReason = "another-cluster" | "restored";

export class ClusterGuard {
  /** Versions up to this one may be from before a reset. Each reset raises it. */
  voidUpTo = 0;
  /** Names the cluster that the cache is from, by its Service's newest UID. Empty until the cloud has been asked. */
  cluster = "";
  readonly wasReset = new Emitter<[ResetReason]>();
  /** UIDs that this cluster has had, oldest first. */
  private uids: string[] = [];
  private readonly known: RecordTable;
  private askedAt = 0;
  private checked: Promise<void> | undefined;
  private readonly backoff = new Backoff(RETRY_MS.first, RETRY_MS.max);
  private passed: Promise<void> | undefined;
  private retrying: NodeJS.Timeout | undefined;

  constructor(
    private readonly cloud: Pick<CloudSource, "glance" | "object" | "origin">,
    private readonly storage: CacheStorage,
    private readonly log: Log,
  ) {
    this.known = storage.table("cluster", "essential", { entries: 3, bytes: 4096 }, false);
  }

  /** Whether the last check has ended well, and nothing has put it in doubt since. */
  get isVerified(): boolean {
    return this.checked !== undefined && this.checked === this.passed;
  }

  /** Whether `name` is or was a name of the cluster that the cache is from. */
  isCluster(name: string): boolean {
    return name === this.cluster || this.uids.includes(name);
  }

  /** The next `verify` asks the cloud again. */
  doubt(): void {
    this.checked = undefined;
  }

  /** As `doubt`, for the many watches that one broken connection ends together. */
  doubtUnlessFresh(): void {
    if (performance.now() - this.askedAt > FRESH_MS) this.doubt();
  }

  /** Rejects if the cloud could not be asked. The check is then repeated in the background. */
  verify(): Promise<void> {
    if (this.checked) return this.checked;
    this.askedAt = performance.now();
    const checking: Promise<void> = this.check().then(
      () => {
        this.passed = checking;
        this.backoff.reset();
      },
      (error) => {
        this.retryLater(checking, error);
        throw error;
      },
    );
    this.checked = checking;
    return checking;
  }

  /** For a client's request, which the check must never fail nor hold up for long. */
  tryVerify(ms: number): Promise<void> {
    return waitAtMost(ms, this.verify());
  }

  /** A consistent list of `query` was older than `checkpoint`. Asks again, and erases what the answer disproves. */
  async checkVersion(query: Query, principal: Principal, checkpoint: number): Promise<void> {
    await this.compareVersion(query, principal, checkpoint, await this.glance(LANDMARK));
  }

  async voidThrough(version: number): Promise<void> {
    if (version <= this.voidUpTo) return;
    this.voidUpTo = version;
    await this.known.put("void", Buffer.from(String(version)));
  }

  /** Reads from disk what it knew before a restart. */
  async recall(): Promise<void> {
    const read = async (key: string): Promise<string | undefined> => (await this.known.get(key))?.value.toString();
    const [voidUpTo, cluster, uids] = [await read("void"), await read("uid"), await read("uids-v1")];
    this.voidUpTo ||= Number(voidUpTo ?? 0);
    this.cluster ||= cluster ?? "";
    if (this.uids.length === 0) this.uids = uids?.split(" ") ?? [];
  }

  private retryLater(failed: Promise<void>, error: unknown): void {
    if (this.checked !== failed) return;
    // A failure of the link cost the server nothing, so the next request may try again at once.
    const standing = error instanceof LinkError && error.failure !== "unhealthy" ? undefined : failed;
    this.checked = standing;
    const retry = (): void => {
      if (this.checked === standing) this.doubt();
      if (this.cloud.origin()) this.verify().catch(() => {});
    };
    clearTimeout(this.retrying);
    this.retrying = setTimeout(retry, this.backoff.nextMs()).unref();
  }

  private async check(): Promise<void> {
    await this.recall();
    // Taken before asking, so that a view which moves on meanwhile is not mistaken for one from the future.
    const held = this.newestOfEachResource();
    const glancing = this.glance(LANDMARK);
    // Either answer may come when the other is refused.
    const [glanced, lease] = await Promise.allSettled([glancing, this.isLeaseOlder()]);
    const landmark = glanced.status === "fulfilled" ? glanced.value : undefined;
    if (landmark && (await this.isAnotherCluster(landmark, held))) {
      await this.reset("another-cluster", "the cloud is another cluster");
      [this.cluster, this.uids] = ["", []];
    } else if (lease.status === "fulfilled" && lease.value) {
      await this.reset("restored", "the node's Lease has gone back, so the cloud was restored from a backup");
    } else {
      await glancing;
      for (const { view, checkpoint } of held) {
        if (!view.isDropped && checkpoint > (landmark?.version ?? 0))
          await this.compareVersion(view.record.spec.query, PRINCIPAL, checkpoint, landmark);
      }
    }
    if (landmark) await this.remember(landmark);
    if (lease.status === "rejected") throw lease.reason;
  }

  private async isAnotherCluster({ uid, flowUids }: Glance, held: { view: MutableView }[]): Promise<boolean> {
    if (!this.cluster || [uid ?? "", ...flowUids].some((each) => this.isCluster(each))) return false;
    if (!uid) throw new Error("the Service default/kubernetes is missing");
    // The hub knows no other UIDs if the server has no priority and fairness, or if an older release wrote the cache.
    const samples = held.filter(({ view }) => view.record.count > 0).slice(0, MAX_SAMPLES);
    for (const { view } of samples) {
      const item = (await view.read())?.sorted().findLast((each) => each.uid && each.uid !== this.cluster);
      if (!item) continue;
      const { spec } = view.record;
      const query = queryForName(spec.query, item.namespace, item.name);
      const now = await this.ask((principal, signal) =>
        this.cloud.object({ ...spec, query, asked: "metadata-protobuf" }, principal, signal),
      );
      if (now?.kind === "object" && now.item.uid === item.uid) return false;
    }
    return true;
  }

  private async remember({ uid, flowUids }: Glance): Promise<void> {
    if (!uid) return;
    const newest = [uid, ...flowUids];
    const earlier = new Set([...this.uids, this.cluster].filter(Boolean));
    this.uids = [...[...earlier].filter((each) => !newest.includes(each)), ...newest].slice(-MAX_UIDS);
    this.cluster = uid;
    await Promise.all([
      this.known.put("uid", Buffer.from(uid)),
      this.known.put("uids-v1", Buffer.from(this.uids.join(" "))),
    ]);
  }

  /** `before` is an earlier look at the landmark. */
  private async compareVersion(query: Query, principal: Principal, checkpoint: number, before?: Glance): Promise<void> {
    const own = await this.glance(query, principal);
    if (!own || own.version === 0 || own.version >= checkpoint) return;
    const after = before && (await this.glance(LANDMARK));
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
    this.refetch(views);
  }

  private async reset(reason: ResetReason, cause: string): Promise<void> {
    this.log.warn({ cause }, "resetting the cache");
    const views = this.storage.catalog.all();
    const newest = views.reduce((max, { record }) => Math.max(max, record.checkpoint), 0);
    await Promise.all([this.voidThrough(Math.max(newest, this.voidUpTo + 1)), this.storage.forgetCluster()]);
    this.refetch(views);
    this.wasReset.emit(reason);
  }

  /** Lists kubelet's views among `dropped` to be fetched again, as it reads some of them only when a pod starts. */
  private refetch(dropped: MutableView[]): void {
    const { catalog, failedKeys } = this.storage;
    const wanted = dropped.filter(({ record }) => record.pinned && !record.tombstone && !catalog.find(record.spec));
    failedKeys.want(
      wanted.map(({ record: { spec } }) => ({ key: viewKey(spec), what: queryPath(spec.query), refetch: spec })),
    );
  }

  /**
   * A restored cloud soon passes its old resourceVersion, and then looks sound. But only the node renews its Lease,
   * so that stays as the backup had it until kubelet has read it again, which waits for this check.
   */
  private async isLeaseOlder(): Promise<boolean> {
    const held = this.storage.catalog
      .about(NODE_IDENTITY, LEASES)
      .find(({ record: { spec, pinned, count } }) => pinned && spec.single && count === 1 && nameIn(spec.query));
    if (!held) return false;
    const { spec, checkpoint } = held.record;
    const now = await this.ask((principal, signal) => this.cloud.object(spec, principal, signal));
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

  private glance(query: Query, principal = PRINCIPAL): Promise<Glance | undefined> {
    const glancing = this.ask((by, signal) => this.cloud.glance(query, by, signal), principal);
    // A broken aggregated API may fail for weeks, and must not keep the check from ending.
    return glancing.catch((error) => {
      if (query === LANDMARK || !(error instanceof UpstreamStatusError) || error.status === 429) throw error;
      return undefined;
    });
  }

  /** Gives nothing if the cloud will not tell, and throws if it may tell later. */
  private async ask<Result>(
    request: (principal: Principal, signal: AbortSignal) => Promise<Result>,
    principal = PRINCIPAL,
  ): Promise<Result | undefined> {
    try {
      return await request(principal, AbortSignal.timeout(REQUEST_LIMIT_MS));
    } catch (error) {
      const status = error instanceof UpstreamStatusError ? error.status : undefined;
      if (status === 403 && !principal.requireReady) return this.ask(request, { ...principal, requireReady: true });
      if (error instanceof WireError || (status && status < 429)) return undefined;
      throw error;
    }
  }
}

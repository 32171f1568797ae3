import type { Log } from "../base/log.js";
import { WireError } from "../kube/codec.js";
import { nameIn, queryForName } from "../kube/query.js";
import { groupResource } from "../kube/request.js";
import { NODE_IDENTITY, nodeAsker } from "./asker.js";
import type { CloudSource } from "./cloud-source.js";
import type { Shelf } from "./shelf.js";
import { Refusal } from "./source.js";
import type { Storage } from "./storage.js";
import type { View } from "./view.js";

/** Every cluster makes this Service once, and every node may read it. Its UID tells clusters apart. */
const LANDMARK = queryForName({ group: "", version: "v1", resource: "services" }, "default", "kubernetes");
const LEASES = { group: "coordination.k8s.io", version: "v1", resource: "leases" };
/** Long enough for a slow link. A dead one fails sooner by itself. */
const CHECK_LIMIT_MS = 15_000;
/** No cluster is restored in less time than this. */
const FRESH_MS = 1_000;
const ASKER = nodeAsker("edgehub");

/**
 * Resets the cache when the cloud is another cluster, or was restored from a backup. Neither shows on a resumed
 * watch, so each return of the link is checked before any watch resumes.
 */
export class ClusterGuard {
  /** Versions up to this one may be from before a reset. Each reset raises it. */
  voidUpTo = 0;
  /** Names the cluster that the cache is from. Empty until the cloud has first been asked. */
  cluster = "";
  private readonly known: Shelf;
  private askedAt = 0;
  private checked: Promise<void> | undefined;

  constructor(
    private readonly cloud: Pick<CloudSource, "glance" | "object">,
    private readonly storage: Storage,
    private readonly log: Log,
  ) {
    this.known = storage.shelf("cluster", "essential", { entries: 2, bytes: 1024 }, false);
  }

  /** The next `verify` asks the cloud again. */
  doubt(): void {
    this.checked = undefined;
  }

  /** As `doubt`, for the many watches that one broken connection ends together. */
  doubtUnlessFresh(): void {
    if (performance.now() - this.askedAt > FRESH_MS) this.doubt();
  }

  /** Rejects if the cloud could not be asked. */
  verify(): Promise<void> {
    if (!this.checked) {
      this.askedAt = performance.now();
      const checking = this.check().catch((error) => {
        if (this.checked === checking) this.doubt();
        throw error;
      });
      this.checked = checking;
    }
    return this.checked;
  }

  async reset(cause: string): Promise<void> {
    this.log.warn({ cause }, "resetting the cache");
    const newest = this.storage.catalog.all().reduce((most, { record }) => Math.max(most, record.checkpoint), 0);
    await Promise.all([this.voidThrough(Math.max(newest, this.voidUpTo + 1)), this.storage.forgetCluster()]);
  }

  async voidThrough(version: number): Promise<void> {
    if (version <= this.voidUpTo) return;
    this.voidUpTo = version;
    await this.known.put("void", Buffer.from(String(version)));
  }

  /** Reads from disk what it knew before a restart. */
  async recall(): Promise<void> {
    const [voidUpTo, cluster] = [await this.known.get("void"), await this.known.get("uid")];
    this.voidUpTo ||= Number(voidUpTo?.value.toString() ?? 0);
    this.cluster ||= cluster?.value.toString() ?? "";
  }

  private async check(): Promise<void> {
    await this.recall();
    // Taken before asking, so that a view which moves on meanwhile is not mistaken for one from the future.
    const held = this.newestOfEachResource();
    const [landmark, isLeaseOlder] = await Promise.all([this.glance(LANDMARK), this.isLeaseOlder()]);
    if (landmark?.uid && this.cluster && landmark.uid !== this.cluster)
      await this.reset("the cloud is another cluster");
    else if (isLeaseOlder) await this.reset("the node's Lease has gone back, so the cloud was restored from a backup");
    else {
      for (const { view, checkpoint } of held) {
        if (landmark && checkpoint <= landmark.version) continue;
        // Events and aggregated APIs may count their versions apart, so only the resource itself can tell.
        const own = await this.glance(view.record.spec.query);
        if (!own || own.version === 0 || own.version >= checkpoint) continue;
        await this.reset("the cloud is at an older version than the cache, so it was restored from a backup");
        break;
      }
    }
    if (!landmark?.uid) return;
    this.cluster = landmark.uid;
    await this.known.put("uid", Buffer.from(landmark.uid));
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
    try {
      const now = await this.cloud.object(spec, ASKER, AbortSignal.timeout(CHECK_LIMIT_MS));
      return now.is === "object" && now.item.version > 0 && now.item.version < checkpoint;
    } catch (error) {
      if (error instanceof WireError || (error instanceof Refusal && isFinal(error))) return false;
      throw error;
    }
  }

  private newestOfEachResource(): { view: View; checkpoint: number }[] {
    const newest = new Map<string, { view: View; checkpoint: number }>();
    for (const view of this.storage.catalog.all()) {
      const { spec, checkpoint } = view.record;
      const resource = groupResource(spec.query);
      if (spec.identity !== NODE_IDENTITY || checkpoint <= (newest.get(resource)?.checkpoint ?? 0)) continue;
      newest.set(resource, { view, checkpoint });
    }
    return [...newest.values()];
  }

  private async glance(query: typeof LANDMARK): Promise<{ version: number; uid: string | undefined } | undefined> {
    try {
      return await this.cloud.glance(query, ASKER, AbortSignal.timeout(CHECK_LIMIT_MS));
    } catch (error) {
      const cannotTell =
        error instanceof WireError || (error instanceof Refusal && (query !== LANDMARK || isFinal(error)));
      if (cannotTell) return undefined;
      throw error;
    }
  }
}

/** Asking again would get the same refusal. */
function isFinal({ status }: Refusal): boolean {
  return status < 500 && status !== 429;
}

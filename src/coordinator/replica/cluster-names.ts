import { Emitter } from "../../base/index.js";
import { type ClusterGuard, loadViews, NODE_IDENTITY, type ReadonlyCatalog, type ViewSpec } from "../../cache/index.js";
import { keyOf } from "../../kube/index.js";
import type { RecordTable } from "../../storage/index.js";
import type { Head, ReplicaContents } from "./replica.js";

type ClusterFields = Pick<Head, "cluster" | "aliases">;

const MAX_ALIASES = 8;
const TABLE_KEY = "aliases";

/**
 * Decides whether a replica is from this hub's cluster. A cluster's name is the UID of the Service
 * `default/kubernetes`, which changes when that Service is recreated. So two hubs of one cluster may know it by
 * different names.
 */
export class ClusterNames {
  /** Emits when a new name is learned. */
  readonly changed = new Emitter();
  /** Other hubs' names for the cluster that this hub calls `own`, oldest first. The field names are stored on disk. */
  private learned: { own: string; aliases: string[] } = { own: "", aliases: [] };

  constructor(
    private readonly guard: ClusterGuard,
    private readonly catalog: ReadonlyCatalog,
    private readonly table: RecordTable,
  ) {}

  async load(): Promise<void> {
    const stored = await this.table.get(TABLE_KEY);
    if (stored) this.learned = JSON.parse(stored.value.toString());
  }

  /** The names that this hub writes into heads while it leads. */
  get own(): Required<ClusterFields> {
    const { cluster } = this.guard;
    return { cluster, aliases: this.aliases.filter((name) => name !== cluster) };
  }

  isOwn(name: string): boolean {
    return name === this.guard.cluster || this.guard.isCluster(name) || this.aliases.includes(name);
  }

  matches({ cluster, aliases = [] }: ClusterFields): boolean {
    return [cluster, ...aliases].some((name) => this.isOwn(name));
  }

  /** UIDs are unique across clusters, so one object in common proves that the replica is from this cluster. */
  async sharesAnObject(spec: ViewSpec, { items }: ReplicaContents): Promise<boolean> {
    const held = await loadViews(this.catalog.about(NODE_IDENTITY, spec.query));
    return held.some(({ objects }) => objects.sorted().some((it) => it.uid && items.get(keyOf(it))?.uid === it.uid));
  }

  /** Records that these names belong to this hub's cluster. */
  async learn({ cluster, aliases = [] }: ClusterFields): Promise<void> {
    const { aliases: known, guard } = this;
    const wanted = [...new Set([guard.cluster, cluster, ...aliases])].slice(0, MAX_ALIASES);
    if (!guard.cluster || wanted.every((name) => known.includes(name))) return;
    const others = known.filter((name) => !wanted.includes(name));
    this.learned = { own: guard.cluster, aliases: [...others, ...wanted.reverse()].slice(-MAX_ALIASES) };
    this.changed.emit();
    await this.table.put(TABLE_KEY, Buffer.from(JSON.stringify(this.learned)));
  }

  /** The aliases no longer apply once the hub has moved to another cluster. */
  private get aliases(): string[] {
    return this.guard.isCluster(this.learned.own) ? this.learned.aliases : [];
  }
}

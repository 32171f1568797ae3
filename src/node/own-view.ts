import { type Cache, NODE_IDENTITY, nodePrincipal, type View, type ViewSpec } from "../cache/index.js";
import type { Query, RawObject, Representation } from "../kube/index.js";

/** What kubelet accepts, best first. */
export const KUBELET_REPRESENTATIONS: [Representation, Representation] = ["protobuf", "json"];
export const KUBELET = nodePrincipal("kubelet");
export const AUTONOMY = nodePrincipal("autonomy");

export function kubeletSpec(query: Query, single = false, asked = KUBELET_REPRESENTATIONS[0]): ViewSpec {
  return { identity: NODE_IDENTITY, query, asked, single };
}

/** One of the two views that kubelet lives by, its Node or its pods, read as facts. */
export class OwnView<Facts> {
  /** Not weak, since a mirror's window of past events keeps a thousand earlier states alive. */
  private parsed = new Map<RawObject, Facts>();

  constructor(
    readonly cache: Cache,
    private readonly query: Query,
    private readonly parse: (item: RawObject, representation: Representation) => Facts,
  ) {}

  get isLive(): boolean {
    const view = this.best();
    return view !== undefined && this.isFed(view);
  }

  /** Nothing while unknown. It costs no request. */
  async read(): Promise<Facts[] | undefined> {
    const view = this.best();
    const objects = await view?.read();
    if (!view || !objects) return undefined;
    const [items, { parsed }] = [objects.sorted(), this];
    const isSame = items.length === parsed.size && items.every((item) => parsed.has(item));
    if (!isSame)
      this.parsed = new Map(
        items.map((item) => [item, parsed.get(item) ?? this.parse(item, view.record.representation)]),
      );
    return [...this.parsed.values()];
  }

  /** Keeps it current even while kubelet does not watch. Query and form are kubelet's, so the two share one watch. */
  async keepCurrent(signal: AbortSignal): Promise<void> {
    const spec = kubeletSpec(this.query);
    const held = this.cache.catalog.find(spec);
    // Kubelet's first list is served by a live mirror, so ours must not go live on what the last run left.
    if (held && !this.cache.reflectorOf(held) && this.cache.origin(spec))
      await this.cache.refresh(spec, AUTONOMY, false).catch(() => {});
    await this.cache.subscribe(AUTONOMY, this.query, spec.asked).run(signal);
  }

  private isFed(view: View): boolean {
    return this.cache.reflectorOf(view)?.state.kind === "live";
  }

  private best(): View | undefined {
    const views = KUBELET_REPRESENTATIONS.flatMap(
      (representation) => this.cache.catalog.find(kubeletSpec(this.query, false, representation)) ?? [],
    );
    return views.sort(
      (a, b) => Number(this.isFed(b)) - Number(this.isFed(a)) || b.record.checkpoint - a.record.checkpoint,
    )[0];
  }
}

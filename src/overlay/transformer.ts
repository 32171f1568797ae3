import type { Emitter, Unsubscribe } from "../base/index.js";
import { keyOf, type RawObject, type Representation, type ResourceRequest } from "../kube/index.js";
import type { Transformer } from "../proxy/index.js";
import type { PersistedValue } from "../storage/index.js";
import { type Layout, layoutOf } from "./endpoints.js";
import type { Overlay } from "./overlay.js";

/** A slice and an Endpoints object for each Service of a large pool. */
const MAX_ALTERED = 10_000;

type Picker = (item: RawObject, representation: Representation) => boolean;

export interface OverlaySource {
  readonly overlay: Overlay;
  readonly announced: Emitter;
}

/** Gives each read of slices or Endpoints its lens, and sees to it that no client is left with an outdated object. */
export class OverlayTransformer {
  /** The objects that were handed out altered, oldest first, each at the version that was. */
  private readonly altered = new Set<string>();

  constructor(
    private readonly source: OverlaySource,
    private readonly persisted: PersistedValue<string[]>,
  ) {}

  get remembersAny(): boolean {
    return this.altered.size > 0;
  }

  async load(): Promise<void> {
    for (const key of (await this.persisted.read()) ?? []) this.altered.add(key);
  }

  /** For when every client has long had the cloud's version. */
  forget(): void {
    this.altered.clear();
    this.persisted.save([]);
  }

  transformerFor(request: ResourceRequest): Transformer | undefined {
    const layout = layoutOf(request);
    if (!layout || request.subresource || !["get", "list", "watch"].includes(request.verb)) return undefined;
    /** The overlays by which the client may hold objects that it has not been sent again. The last is in use. */
    const used = [this.source.overlay];
    const latest = (): Overlay => {
      const { overlay } = this.source;
      if (used.at(-1) !== overlay) used.push(overlay);
      return overlay;
    };
    const apply = (item: RawObject, representation: Representation): RawObject => {
      const shown = latest().lay(item, representation, layout).item;
      if (shown !== item) this.noteAltered(keyFor(item, layout));
      return shown;
    };
    const subscribe = (resend: (affects: Picker) => void): Unsubscribe => {
      const follow = (): void => {
        const overlay = latest();
        const differences = used.splice(0, used.length - 1).map((old) => overlay.differenceFrom(old, layout));
        if (differences.length > 0)
          resend((item, representation) => differences.some((differs) => differs(item, representation)));
      };
      follow();
      this.refresh(layout, resend);
      return this.source.announced.add(follow);
    };
    return { apply, subscribe };
  }

  /**
   * A resourceVersion says nothing of what the overlay did between two requests, so a new watch gets all that it may
   * have touched. It gets that twice: the client ignores the spelling of the version that it holds, which is unknown.
   */
  private refresh(layout: Layout, resend: (affects: Picker) => void): void {
    const { overlay } = this.source;
    if (overlay.facts.size === 0 && !this.remembersAny) return;
    const mayBeOutdated: Picker = (item, representation) =>
      this.altered.has(keyFor(item, layout)) || overlay.lay(item, representation, layout).item !== item;
    resend(mayBeOutdated);
    resend(mayBeOutdated);
  }

  private noteAltered(key: string): void {
    if (this.altered.has(key)) return;
    this.altered.add(key);
    const [oldest = ""] = this.altered;
    if (this.altered.size > MAX_ALTERED) this.altered.delete(oldest);
    this.persisted.save([...this.altered]);
  }
}

function keyFor(item: RawObject, layout: Layout): string {
  return `${layout} ${keyOf(item)} ${item.version}`;
}

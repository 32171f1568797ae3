import type { Listeners, Unsubscribe } from "../base/index.js";
import type { Lens } from "../proxy/index.js";
import { type Item, keyOf, type Form, type ResourceRequest } from "../kube/index.js";
import type { Kept } from "../storage/index.js";
import { type Layout, layoutOf } from "./endpoints.js";
import type { Overlay } from "./overlay.js";

/** A slice and an Endpoints object for each Service of a large pool. */
const MOST_ALTERED = 10_000;

type Picker = (item: Item, form: Form) => boolean;

export interface OverlaySource {
  readonly overlay: Overlay;
  readonly announced: Listeners;
}

/** Gives each read of slices or Endpoints its lens, and sees to it that no client is left with an outdated object. */
export class Showing {
  /** The objects that were handed out altered, oldest first, each at the version that was. */
  private readonly altered = new Set<string>();

  constructor(
    private readonly source: OverlaySource,
    private readonly kept: Kept<string[]>,
  ) {}

  get remembersAny(): boolean {
    return this.altered.size > 0;
  }

  async load(): Promise<void> {
    for (const key of (await this.kept.read()) ?? []) this.altered.add(key);
  }

  /** For when every client has long had the cloud's version. */
  forget(): void {
    this.altered.clear();
    this.kept.save([]);
  }

  lensFor(request: ResourceRequest): Lens | undefined {
    const layout = layoutOf(request);
    if (!layout || request.subresource || !["get", "list", "watch"].includes(request.verb)) return undefined;
    /** The overlays by which the client may hold objects that it has not been sent again. The last is in use. */
    const used = [this.source.overlay];
    const latest = (): Overlay => {
      const { overlay } = this.source;
      if (used.at(-1) !== overlay) used.push(overlay);
      return overlay;
    };
    const apply = (item: Item, form: Form): Item => {
      const shown = latest().lay(item, form, layout).item;
      if (shown !== item) this.noteAltered(keyFor(item, layout));
      return shown;
    };
    const subscribe = (resend: (affects: Picker) => void): Unsubscribe => {
      const follow = (): void => {
        const overlay = latest();
        const differences = used.splice(0, used.length - 1).map((old) => overlay.differenceFrom(old, layout));
        if (differences.length > 0) resend((item, form) => differences.some((differs) => differs(item, form)));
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
    const mayBeOutdated: Picker = (item, form) =>
      this.altered.has(keyFor(item, layout)) || overlay.lay(item, form, layout).item !== item;
    resend(mayBeOutdated);
    resend(mayBeOutdated);
  }

  private noteAltered(key: string): void {
    if (this.altered.has(key)) return;
    this.altered.add(key);
    const [oldest = ""] = this.altered;
    if (this.altered.size > MOST_ALTERED) this.altered.delete(oldest);
    this.kept.save([...this.altered]);
  }
}

function keyFor(item: Item, layout: Layout): string {
  return `${layout} ${keyOf(item)} ${item.version}`;
}

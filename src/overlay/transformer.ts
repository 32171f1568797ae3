import type { Emitter, Unsubscribe } from "../base/index.js";
import { keyOf, type RawObject, type Representation, type ResourceRequest } from "../kube/index.js";
import type { Transformer } from "../proxy/index.js";
import type { PersistedValue } from "../storage/index.js";
import { type Layout, layoutOf } from "./endpoints.js";
import type { Overlay } from "./overlay.js";

/** This allows an EndpointSlice and an Endpoints object for each Service of a large pool. */
const MAX_ALTERED = 10_000;

type ObjectPredicate = (item: RawObject, representation: Representation) => boolean;

export interface OverlaySource {
  readonly overlay: Overlay;
  readonly announced: Emitter;
}

/** Applies the overlay to reads of EndpointSlices and Endpoints, and resends objects to watches when it changes. */
export class OverlayTransformer {
  /** The objects that were served altered, with their resourceVersions, oldest first. */
  private readonly altered = new Set<string>();

  constructor(
    private readonly source: OverlaySource,
    private readonly persisted: PersistedValue<string[]>,
  ) {}

  get hasAltered(): boolean {
    return this.altered.size > 0;
  }

  async load(): Promise<void> {
    for (const key of (await this.persisted.read()) ?? []) this.altered.add(key);
  }

  /** Call this only when every client has long had the cloud's version. */
  forget(): void {
    this.altered.clear();
    this.persisted.save([]);
  }

  transformerFor(request: ResourceRequest): Transformer | undefined {
    const layout = layoutOf(request);
    if (!layout || request.subresource || !["get", "list", "watch"].includes(request.verb)) return undefined;
    /** The last overlay is in use. The client may still hold objects from the earlier ones. */
    const used = [this.source.overlay];
    const latest = (): Overlay => {
      const { overlay } = this.source;
      if (used.at(-1) !== overlay) used.push(overlay);
      return overlay;
    };
    const apply = (item: RawObject, representation: Representation): RawObject => {
      const overlaid = latest().apply(item, representation, layout).item;
      if (overlaid !== item) this.noteAltered(keyFor(item, layout));
      return overlaid;
    };
    const subscribe = (resend: (affects: ObjectPredicate) => void): Unsubscribe => {
      const resendChanged = (): void => {
        const overlay = latest();
        const differences = used.splice(0, used.length - 1).map((old) => overlay.differenceFrom(old, layout));
        if (differences.length > 0)
          resend((item, representation) => differences.some((differs) => differs(item, representation)));
      };
      resendChanged();
      this.resendOverlaid(layout, resend);
      return this.source.announced.add(resendChanged);
    };
    return { apply, subscribe };
  }

  /**
   * Sends a new watch every object that the overlay may have altered, because a resourceVersion does not show what the
   * overlay did between two requests. Each is sent twice, with two spellings of its version (`812` and `0812`). A
   * client ignores an update with the spelling that it holds, and the hub does not know which that is.
   */
  private resendOverlaid(layout: Layout, resend: (affects: ObjectPredicate) => void): void {
    const { overlay } = this.source;
    if (overlay.states.size === 0 && !this.hasAltered) return;
    const mayBeOutdated: ObjectPredicate = (item, representation) =>
      this.altered.has(keyFor(item, layout)) || overlay.apply(item, representation, layout).item !== item;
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

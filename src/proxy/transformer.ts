import type { Unsubscribe } from "../base/index.js";
import type { Item, Form, ResourceRequest } from "../kube/index.js";
import type { Asker } from "../cache/index.js";

/** Changes objects on their way to one client. The view underneath keeps them as the cloud sent them. */
export interface Lens {
  /** The object as this client should see it: the same `item` if unchanged, and nothing to leave it out. */
  apply(item: Item, form: Form): Item | undefined;
  /**
   * For an open watch. Call `resend` when `apply` would now give another result for the objects that `affects`
   * picks. It may be called at once, for changes that the client could have missed between two requests.
   */
  subscribe?(resend: (affects: (item: Item, form: Form) => boolean) => void): Unsubscribe;
}

/** Gives the lens for a request, if it needs one. It may wait briefly for facts, or throw a `StatusError`. */
export type LensChooser = (request: ResourceRequest, asker: Asker) => Promise<Lens | undefined> | Lens | undefined;

/** One lens that applies all of `lenses`, in their order. */
export function stackLenses(lenses: Lens[]): Lens | undefined {
  if (lenses.length <= 1) return lenses[0];
  return {
    apply: (item, form) => lenses.reduce<Item | undefined>((seen, lens) => seen && lens.apply(seen, form), item),
    subscribe(resend) {
      const subscriptions = lenses.map((lens) => lens.subscribe?.(resend));
      return () => {
        for (const unsubscribe of subscriptions) unsubscribe?.();
      };
    },
  };
}

import type { Unsubscribe } from "../base/index.js";
import type { Principal } from "../cache/index.js";
import type { Change, RawObject, Representation, ResourceRequest } from "../kube/index.js";

/** Sends an open watch the objects that `affects` picks again. */
export type Resend = (affects: (item: RawObject, representation: Representation) => boolean) => void;

/** An object that the cloud does not have. It is served together with one that it has. */
export interface Companion {
  type: Change;
  item: RawObject;
}

/** What happens to the cloud's object: it is in a list or an event, it is resent, or the client is told to delete it. */
export type Occasion = "sent" | "resent" | "deleted";

/** Changes objects on their way to one client. The view underneath keeps them as the cloud sent them. */
export interface Transformer {
  /** The object as this client should see it: the same `item` if unchanged, and nothing to leave it out. */
  apply(item: RawObject, representation: Representation): RawObject | undefined;
  /**
   * For an open watch. Call `resend` when `apply` would now give another result for the objects that `affects`
   * picks. It may be called at once, for changes that the client could have missed between two requests.
   */
  subscribe?(resend: Resend): Unsubscribe;
  /** What to send with `item`, which is the cloud's version. Call it once each time that a list or watch sends `item`. */
  companions?(item: RawObject, representation: Representation, occasion: Occasion): Companion[];
  /** The cloud's own objects are a right answer too, so a watch that the hub cannot serve may be forwarded. */
  readonly isOptional?: boolean;
}

/** Returns the transformer for a request, if it needs one. It may wait briefly for data, or throw a `StatusError`. */
export type TransformerFactory = (
  request: ResourceRequest,
  principal: Principal,
) => Promise<Transformer | undefined> | Transformer | undefined;

/** Combines `transformers` into one that applies them in order. */
export function stackTransformers(transformers: Transformer[]): Transformer | undefined {
  if (transformers.length <= 1) return transformers[0];
  return {
    isOptional: transformers.every(({ isOptional }) => isOptional),
    apply: (item, representation) => applyAll(transformers, item, representation),
    companions: (parent, representation, occasion) =>
      transformers.flatMap((transformer, index) =>
        (transformer.companions?.(parent, representation, occasion) ?? []).flatMap(({ type, item }) => {
          const seen = applyAll(transformers.slice(index + 1), item, representation);
          return seen ? { type, item: seen } : [];
        }),
      ),
    subscribe(resend) {
      const subscriptions = transformers.map((transformer) => transformer.subscribe?.(resend));
      return () => {
        for (const unsubscribe of subscriptions) unsubscribe?.();
      };
    },
  };
}

function applyAll(transformers: Transformer[], item: RawObject, representation: Representation): RawObject | undefined {
  return transformers.reduce<RawObject | undefined>(
    (seen, transformer) => seen && transformer.apply(seen, representation),
    item,
  );
}

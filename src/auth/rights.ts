/** Access reviews, remembered for each identity. */
import { type Asker, hashKey } from "../cache/index.js";
import type { Shelf } from "../storage/index.js";
import { groupResource, type ResourceType } from "../kube/index.js";
import { type Ask, Decisions, type Grant } from "./decisions.js";
import type { Attributes, SelfReviews } from "./self-reviews.js";

/** An informer needs two for each resource. A caller that gets objects by name needs one for each. */
export const MOST_RIGHTS = { all: 8_000, perHolder: 256 };

interface Right extends Grant {
  attributes: Attributes;
}

export class Rights {
  private readonly decisions: Decisions<Right>;

  constructor(
    private readonly reviews: SelfReviews,
    shelf: Shelf,
    isOnline: () => boolean,
    refusalMs?: number,
  ) {
    this.decisions = new Decisions({ shelf, most: MOST_RIGHTS, isOnline, refusalMs });
  }

  /** By the record alone, however old. */
  async had(asker: Asker, attributes: Attributes): Promise<boolean> {
    return (await this.decisions.recall(keyOf(asker, attributes))).is === "granted";
  }

  async has(asker: Asker, attributes: Attributes, patienceMs?: number): Promise<boolean> {
    const decision = await this.decisions.decide(
      keyOf(asker, attributes),
      this.question(asker, attributes),
      patienceMs,
    );
    return decision.is === "granted";
  }

  /** The result aborts if the right is taken away before `finished`. */
  hold(asker: Asker, attributes: Attributes, finished: AbortSignal): AbortSignal {
    return this.decisions.hold(keyOf(asker, attributes), this.question(asker, attributes), finished);
  }

  /** Asks again about all of the asker's rights to a resource. */
  doubt(asker: Asker, type: ResourceType, except?: string): Promise<void> {
    return this.decisions.recheck(
      ({ holder, attributes }, key) =>
        key !== except && holder === asker.identity && groupResource(attributes) === groupResource(type),
      ({ attributes }) =>
        () =>
          this.review({ ...asker, requireReady: true }, attributes),
    );
  }

  upkeep(): void {
    this.decisions.renewHeld();
  }

  private question(asker: Asker, attributes: Attributes): Ask<Right> {
    return async (known) => {
      const right = await this.review(asker, attributes);
      if (right || !known) return right;
      // A starting server says no to everyone.
      const again = await this.review({ ...asker, requireReady: true }, attributes);
      // Rights are given together, and the others must not live on in an outage.
      if (!again) void this.doubt(asker, attributes, keyOf(asker, attributes));
      return again;
    };
  }

  private async review(asker: Asker, attributes: Attributes): Promise<Right | undefined> {
    return (await this.reviews.may(asker, attributes)) ? { holder: asker.identity, attributes } : undefined;
  }
}

function keyOf({ identity }: Asker, { verb, group, version, resource, namespace, name }: Attributes): string {
  return hashKey(identity, verb, group, version, resource, namespace, name);
}

/** Access reviews, remembered for each identity. */
import type { Asker } from "../cache/asker.js";
import type { Shelf } from "../cache/shelf.js";
import { hashKey } from "../cache/view-record.js";
import { groupResource, type ResourceType } from "../kube/request.js";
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

  /** Forgets all of the asker's rights to a resource, and asks for each again, one at a time. */
  async doubt(asker: Asker, type: ResourceType): Promise<void> {
    for (const { attributes } of await this.forget(asker, type)) await this.has(asker, attributes);
  }

  upkeep(): void {
    this.decisions.renewHeld();
  }

  private async forget({ identity }: Asker, type: ResourceType): Promise<Right[]> {
    const forgotten = await this.decisions.forget(
      ({ holder, attributes }) => holder === identity && groupResource(attributes) === groupResource(type),
    );
    return forgotten.map(([, right]) => right);
  }

  private question(asker: Asker, attributes: Attributes): Ask<Right> {
    return async () => {
      if (await this.reviews.may(asker, attributes)) return { holder: asker.identity, attributes };
      // Rights go in bundles, and the rest of this one must not live on in an outage.
      if (await this.had(asker, attributes)) {
        const others = (await this.forget(asker, attributes)).map((right) => right.attributes);
        void this.askAgain(asker, others, attributes);
      }
      return undefined;
    };
  }

  /** It never rejects. */
  private async askAgain(asker: Asker, forgotten: Attributes[], refused: Attributes): Promise<void> {
    for (const attributes of forgotten) {
      if (keyOf(asker, attributes) !== keyOf(asker, refused)) await this.has(asker, attributes);
    }
  }
}

function keyOf({ identity }: Asker, { verb, group, version, resource, namespace, name }: Attributes): string {
  return hashKey(identity, verb, group, version, resource, namespace, name);
}

/** Access reviews, remembered for each identity. */

import type { Principal } from "../cache/index.js";
import { groupResource, type ResourceType } from "../kube/index.js";
import { hashKey, type RecordTable } from "../storage/index.js";
import { type Ask, Decisions, type Grant } from "./decisions.js";
import type { Attributes, SelfReviews } from "./self-reviews.js";

/** An informer needs two for each resource. A caller that gets objects by name needs one for each. */
export const MAX_RIGHTS = { all: 8_000, perHolder: 256 };

interface Right extends Grant {
  attributes: Attributes;
}

export class Rights {
  private readonly decisions: Decisions<Right>;

  constructor(
    private readonly reviews: SelfReviews,
    table: RecordTable,
    isOnline: () => boolean,
    refusalMs?: number,
  ) {
    this.decisions = new Decisions({ table, max: MAX_RIGHTS, isOnline, refusalMs });
  }

  /** By the record alone, however old. */
  async had(principal: Principal, attributes: Attributes): Promise<boolean> {
    return (await this.decisions.recall(keyOf(principal, attributes))).kind === "granted";
  }

  async has(principal: Principal, attributes: Attributes, timeoutMs?: number): Promise<boolean> {
    const decision = await this.decisions.decide(
      keyOf(principal, attributes),
      this.question(principal, attributes),
      timeoutMs,
    );
    return decision.kind === "granted";
  }

  /** The result aborts if the right is taken away before `finished`. */
  hold(principal: Principal, attributes: Attributes, finished: AbortSignal): AbortSignal {
    return this.decisions.hold(keyOf(principal, attributes), this.question(principal, attributes), finished);
  }

  /** Asks again about all of the asker's rights to a resource. */
  doubt(principal: Principal, type: ResourceType, except?: string): Promise<void> {
    return this.decisions.recheck(
      ({ holder, attributes }, key) =>
        key !== except && holder === principal.identity && groupResource(attributes) === groupResource(type),
      ({ attributes }) =>
        () =>
          this.review({ ...principal, requireReady: true }, attributes),
    );
  }

  upkeep(): void {
    this.decisions.renewHeld();
  }

  private question(principal: Principal, attributes: Attributes): Ask<Right> {
    return async (known) => {
      const right = await this.review(principal, attributes);
      if (right || !known) return right;
      // A starting server says no to everyone.
      const again = await this.review({ ...principal, requireReady: true }, attributes);
      // Rights are given together, and the others must not live on in an outage.
      if (!again) void this.doubt(principal, attributes, keyOf(principal, attributes));
      return again;
    };
  }

  private async review(principal: Principal, attributes: Attributes): Promise<Right | undefined> {
    return (await this.reviews.may(principal, attributes)) ? { holder: principal.identity, attributes } : undefined;
  }
}

function keyOf({ identity }: Principal, { verb, group, version, resource, namespace, name }: Attributes): string {
  return hashKey(identity, verb, group, version, resource, namespace, name);
}

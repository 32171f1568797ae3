import type { Listeners, Unsubscribe } from "../base/index.js";
import type { Lens } from "../proxy/index.js";
import type { Item, Form } from "../kube/index.js";
import { type Audience, filtersFor, needsOf, show, suffices } from "./filter-scope.js";
import type { Facts, Need } from "./filter.js";
import { type Handouts, MOST_FACTS } from "./handouts.js";

export interface FactSource {
  readonly facts: Facts;
  readonly announced: Listeners;
  hold(need: Need): Unsubscribe;
}

/** Filters one watch by the latest facts, and sends again what earlier facts showed otherwise. */
export class WatchLens implements Lens {
  /** Facts by which the client may hold objects that have not been sent again yet. */
  private outdated: Facts[] = [];
  /** The facts of this watch's life, since it may end before the client has read what was sent again. */
  private used: Facts[];

  constructor(
    private readonly audience: Audience,
    private facts: Facts,
    private readonly source: FactSource,
    private readonly handouts: Handouts,
  ) {
    this.used = [facts];
  }

  apply(item: Item, form: Form): Item | undefined {
    this.adoptLatest();
    return show(this.audience, this.facts, item, form);
  }

  subscribe(resend: (affects: (item: Item, form: Form) => boolean) => void): Unsubscribe {
    const { audience, source, handouts } = this;
    let holds: Unsubscribe[] = [];
    const hold = (needs: Need[]): void => {
      const before = holds;
      holds = needs.map((need) => source.hold(need));
      for (const release of before) release();
    };
    const catchUp = (): void => {
      hold(needsOf(audience, source.facts));
      this.adoptLatest();
      const { facts } = this;
      const outdated = this.outdated.splice(0).filter((old) => old !== facts);
      if (outdated.length === 0 || [facts, ...outdated].every((one) => filtersFor(audience, one).length === 0)) return;
      resend((item, form) => {
        const now = show(audience, facts, item, form);
        return outdated.some((old) => !isSame(show(audience, old, item, form), now));
      });
    };
    if (audience.resumes) {
      const held = handouts.resume(audience.reader);
      // A stranger has its objects from the cloud itself.
      this.outdated.push(...(held.length > 0 ? held : [{ ...this.facts, clients: {} }]));
    }
    const unsubscribe = source.announced.add(catchUp);
    catchUp();
    return () => {
      unsubscribe();
      hold([]);
      handouts.leave(audience.reader, this.used);
    };
  }

  private adoptLatest(): void {
    const latest = this.source.facts;
    if (latest === this.facts || !suffices(this.audience, latest)) return;
    this.outdated.push(this.facts);
    this.facts = latest;
    this.used = [...this.used, latest].slice(-MOST_FACTS);
    this.handouts.noteUse(latest);
  }
}

function isSame(a: Item | undefined, b: Item | undefined): boolean {
  return a === b || (a !== undefined && b !== undefined && a.raw.equals(b.raw));
}

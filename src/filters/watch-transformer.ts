import type { Emitter, Unsubscribe } from "../base/index.js";
import type { RawObject, Representation } from "../kube/index.js";
import type { Transformer } from "../proxy/index.js";
import type { Facts, Need } from "./filter.js";
import { type FilterScope, filtersFor, needsOf, show, suffices } from "./filter-scope.js";
import { type Handouts, MAX_FACTS } from "./handouts.js";

export interface FactSource {
  readonly facts: Facts;
  readonly announced: Emitter;
  hold(need: Need): Unsubscribe;
}

/** Filters one watch by the latest facts, and sends again what earlier facts showed otherwise. */
export class WatchTransformer implements Transformer {
  /** Facts by which the client may hold objects that have not been sent again yet. */
  private outdated: Facts[] = [];
  /** The facts of this watch's life, since it may end before the client has read what was sent again. */
  private used: Facts[];

  constructor(
    private readonly filterScope: FilterScope,
    private facts: Facts,
    private readonly source: FactSource,
    private readonly handouts: Handouts,
  ) {
    this.used = [facts];
  }

  apply(item: RawObject, representation: Representation): RawObject | undefined {
    this.adoptLatest();
    return show(this.filterScope, this.facts, item, representation);
  }

  subscribe(resend: (affects: (item: RawObject, representation: Representation) => boolean) => void): Unsubscribe {
    const { filterScope, source, handouts } = this;
    let holds: Unsubscribe[] = [];
    const hold = (needs: Need[]): void => {
      const before = holds;
      holds = needs.map((need) => source.hold(need));
      for (const release of before) release();
    };
    const catchUp = (): void => {
      hold(needsOf(filterScope, source.facts));
      this.adoptLatest();
      const { facts } = this;
      const outdated = this.outdated.splice(0).filter((old) => old !== facts);
      if (outdated.length === 0 || [facts, ...outdated].every((one) => filtersFor(filterScope, one).length === 0))
        return;
      resend((item, representation) => {
        const now = show(filterScope, facts, item, representation);
        return outdated.some((old) => !isSame(show(filterScope, old, item, representation), now));
      });
    };
    if (filterScope.resumes) {
      const held = handouts.resume(filterScope.reader);
      // A stranger has its objects from the cloud itself.
      this.outdated.push(...(held.length > 0 ? held : [{ ...this.facts, clients: {} }]));
    }
    const unsubscribe = source.announced.add(catchUp);
    catchUp();
    return () => {
      unsubscribe();
      hold([]);
      handouts.leave(filterScope.reader, this.used);
    };
  }

  private adoptLatest(): void {
    const latest = this.source.facts;
    if (latest === this.facts || !suffices(this.filterScope, latest)) return;
    this.outdated.push(this.facts);
    this.facts = latest;
    this.used = [...this.used, latest].slice(-MAX_FACTS);
    this.handouts.noteUse(latest);
  }
}

function isSame(a: RawObject | undefined, b: RawObject | undefined): boolean {
  return a === b || (a !== undefined && b !== undefined && a.raw.equals(b.raw));
}

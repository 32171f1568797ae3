import type { Emitter, Unsubscribe } from "../base/index.js";
import type { RawObject, Representation } from "../kube/index.js";
import type { Transformer } from "../proxy/index.js";
import type { FilterInputs, Requirement } from "./filter.js";
import { applyFilters, type FilterScope, filtersFor, hasRequiredInputs, requirementsOf } from "./filter-scope.js";
import { type InputHistory, MAX_INPUTS } from "./input-history.js";

export interface InputSource {
  readonly inputs: FilterInputs;
  readonly announced: Emitter;
  retain(requirement: Requirement): Unsubscribe;
}

/** Filters one watch with the latest inputs. When they change, it resends the objects that now look different. */
export class WatchTransformer implements Transformer {
  /** Earlier inputs whose output the client may still hold, because nothing has been resent for them yet. */
  private outdated: FilterInputs[] = [];
  /** The inputs that this watch has used. It may end before the client has read the objects that were resent. */
  private used: FilterInputs[];

  constructor(
    private readonly filterScope: FilterScope,
    private inputs: FilterInputs,
    private readonly source: InputSource,
    private readonly history: InputHistory,
  ) {
    this.used = [inputs];
  }

  /** True while no filter applies to this client. */
  get isOptional(): boolean {
    return filtersFor(this.filterScope, this.inputs).length === 0;
  }

  apply(item: RawObject, representation: Representation): RawObject | undefined {
    this.adoptLatest();
    return applyFilters(this.filterScope, this.inputs, item, representation);
  }

  subscribe(resend: (affects: (item: RawObject, representation: Representation) => boolean) => void): Unsubscribe {
    const { filterScope, source, history } = this;
    let releases: Unsubscribe[] = [];
    const retain = (requirements: Requirement[]): void => {
      const before = releases;
      releases = requirements.map((requirement) => source.retain(requirement));
      for (const release of before) release();
    };
    const catchUp = (): void => {
      retain(requirementsOf(filterScope, source.inputs));
      this.adoptLatest();
      const { inputs } = this;
      const outdated = this.outdated.splice(0).filter((old) => old !== inputs);
      if (outdated.length === 0 || [inputs, ...outdated].every((each) => filtersFor(filterScope, each).length === 0))
        return;
      resend((item, representation) => {
        const now = applyFilters(filterScope, inputs, item, representation);
        return outdated.some((old) => !isSame(applyFilters(filterScope, old, item, representation), now));
      });
    };
    if (filterScope.resumes) {
      const held = history.inputsHeldBy(filterScope.reader);
      // An unknown reader got its objects from the cloud directly, so they are unfiltered.
      this.outdated.push(...(held.length > 0 ? held : [{ ...this.inputs, clients: {} }]));
    }
    const unsubscribe = source.announced.add(catchUp);
    catchUp();
    return () => {
      unsubscribe();
      retain([]);
      history.noteEnd(filterScope.reader, this.used);
    };
  }

  private adoptLatest(): void {
    const latest = this.source.inputs;
    if (latest === this.inputs || !hasRequiredInputs(this.filterScope, latest)) return;
    this.outdated.push(this.inputs);
    this.inputs = latest;
    this.used = [...this.used, latest].slice(-MAX_INPUTS);
    this.history.noteUse(latest);
  }
}

function isSame(a: RawObject | undefined, b: RawObject | undefined): boolean {
  return a === b || (a !== undefined && b !== undefined && a.raw.equals(b.raw));
}

import { Backoff, Emitter, sleep } from "../../base/index.js";
import type { Query, RawObject, Representation } from "../../kube/index.js";
import type { Cache } from "../cache.js";
import type { LoadedView } from "../consistency/loaded-view.js";
import type { Principal } from "../principal.js";
import { UpstreamStatusError } from "../source/source.js";
import type { ViewSpec } from "../views/view-record.js";

/** A refusal usually lasts until someone mends the RBAC, so asking again must cost the link little. */
const RETRY_MS = { first: 500, max: 120_000 };

/** Keeps one view current for a part of the hub, online and from disk, sharing the watch with its other readers. */
export class Informer {
  /** The objects changed, or became known or unknown. Carries the changed objects where they are known. */
  readonly changed = new Emitter<[changed: RawObject[] | undefined]>();
  /** The server's last refusal, until it answers again. */
  refusal: UpstreamStatusError | undefined;
  /** False until the first attempt to read the view has ended, one way or the other. */
  tried = false;
  private held: LoadedView | undefined;
  private readonly spec: ViewSpec;

  constructor(
    private readonly cache: Cache,
    private readonly principal: Principal,
    query: Query,
    asked: Representation,
  ) {
    this.spec = { identity: principal.identity, query, asked, single: false };
  }

  /** Nothing while unknown, which is not the same as empty. */
  get state():
    | {
        representation: Representation;
        version: number;
        items: () => readonly RawObject[];
        get: (key: string) => RawObject | undefined;
      }
    | undefined {
    if (!this.held?.view.isKnown) return undefined;
    const { view, objects } = this.held;
    return {
      representation: view.record.representation,
      version: view.record.checkpoint,
      items: () => objects.sorted(),
      get: (key) => objects.get(key),
    };
  }

  async run(signal: AbortSignal): Promise<void> {
    const backoff = new Backoff(RETRY_MS.first, RETRY_MS.max);
    const unsubscribe = this.cache.catalog.changed.add((view, changes) => {
      if (view !== this.held?.view || changes.size === 0) return;
      const items = [...changes.values()];
      this.changed.emit(items.every((item) => item !== undefined) ? items : undefined);
    });
    while (!signal.aborted) {
      this.held = await this.obtain();
      this.tried = true;
      this.changed.emit(undefined);
      if (this.held) {
        this.refusal = undefined;
        await this.hold(this.held, signal);
        if (!this.refusal) backoff.reset();
      }
      if (this.cache.origin(this.spec) || this.held) await sleep(backoff.nextMs(), signal);
      else await this.cache.originChanged.next(signal);
    }
    unsubscribe();
  }

  private async obtain(): Promise<LoadedView | undefined> {
    const view = this.cache.catalog.find(this.spec);
    const objects = await view?.read();
    if (view && objects) {
      await this.cache.noteReader(view, this.principal);
      return { view, objects };
    }
    try {
      return await this.cache.refresh(this.spec, this.principal, false);
    } catch (error) {
      if (error instanceof UpstreamStatusError) this.refusal = error;
      return undefined;
    }
  }

  private async hold(held: LoadedView, signal: AbortSignal): Promise<void> {
    const reflector = this.cache.watch(held, this.principal);
    const release = reflector.hold();
    const state = await reflector.past(["starting", "catching-up", "live", "waiting"], signal);
    release();
    if (state.kind === "ended") this.refusal = state.refusal;
    this.changed.emit(undefined);
  }
}

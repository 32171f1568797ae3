import { Listeners, Backoff, pause } from "../../base/index.js";
import type { Item, Form, Query } from "../../kube/index.js";
import type { Asker } from "../principal.js";
import type { Cache } from "../cache.js";
import { Refusal } from "../source/source.js";
import type { ViewSpec } from "../views/view-record.js";
import type { Witness } from "../consistency/loaded-view.js";

/** A refusal usually lasts until someone mends the RBAC, so asking again must cost the link little. */
const RETRY_MS = { first: 500, longest: 120_000 };

/** Keeps one view current for a part of the hub, online and from disk, sharing the watch with its other readers. */
export class Subscription {
  /** The objects changed, or became known or unknown. Carries the changed objects where they are known. */
  readonly changed = new Listeners<[changed: Item[] | undefined]>();
  /** The server's last refusal, until it answers again. */
  refusal: Refusal | undefined;
  /** False until the first attempt to read the view has ended, one way or the other. */
  tried = false;
  private held: Witness | undefined;
  private readonly spec: ViewSpec;

  constructor(
    private readonly cache: Cache,
    private readonly asker: Asker,
    query: Query,
    asked: Form,
  ) {
    this.spec = { identity: asker.identity, query, asked, single: false };
  }

  /** Nothing while unknown, which is not the same as empty. */
  get state():
    | { form: Form; version: number; items: () => readonly Item[]; get: (key: string) => Item | undefined }
    | undefined {
    if (!this.held?.view.isKnown) return undefined;
    const { view, objects } = this.held;
    return {
      form: view.record.form,
      version: view.record.checkpoint,
      items: () => objects.sorted(),
      get: (key) => objects.get(key),
    };
  }

  async run(signal: AbortSignal): Promise<void> {
    const backoff = new Backoff(RETRY_MS.first, RETRY_MS.longest);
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
      if (this.cache.origin(this.spec) || this.held) await pause(backoff.nextMs(), signal);
      else await this.cache.originChanged.next(signal);
    }
    unsubscribe();
  }

  private async obtain(): Promise<Witness | undefined> {
    const view = this.cache.catalog.find(this.spec);
    const objects = await view?.read();
    if (view && objects) {
      await view.use(this.asker);
      return { view, objects };
    }
    try {
      return await this.cache.refresh(this.spec, this.asker, false);
    } catch (error) {
      if (error instanceof Refusal) this.refusal = error;
      return undefined;
    }
  }

  private async hold(held: Witness, signal: AbortSignal): Promise<void> {
    const feed = this.cache.follow(held, this.asker);
    const release = feed.hold();
    const state = await feed.past(["starting", "catching-up", "live", "waiting"], signal);
    release();
    if (state.is === "ended") this.refusal = state.refusal;
    this.changed.emit(undefined);
  }
}

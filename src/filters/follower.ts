import { Emitter } from "../base/index.js";
import { type Cache, type Informer, NODE_IDENTITY, nodePrincipal, type UpstreamStatusError } from "../cache/index.js";
import { type Query, queryPath, type RawObject, type Representation } from "../kube/index.js";

export interface Followed {
  representation: Representation;
  items: readonly RawObject[];
}

interface Following {
  query: Query;
  subscription: Informer;
  stop: AbortController;
  known?: Followed;
}

/** A subscription under the node's name that runs only while it is wanted, and whose query may change. */
export class OnDemandInformer {
  readonly changed = new Emitter();
  private readonly wanted = new Emitter();
  private following: Following | undefined;

  constructor(
    private readonly cache: Cache,
    private readonly representation: Representation,
  ) {}

  /** The last that was known of the wanted query: it outlasts a refusal or a lost view. */
  get known(): Followed | undefined {
    return this.following?.known;
  }

  get isLoading(): boolean {
    return this.following?.subscription.tried === false;
  }

  /** Why the view is unknown now, if the server refused it. */
  get refusal(): UpstreamStatusError | undefined {
    const subscription = this.following?.subscription;
    return subscription?.state ? undefined : subscription?.refusal;
  }

  want(query: Query | undefined): void {
    const { following } = this;
    if ((query && queryPath(query)) === (following && queryPath(following.query))) return;
    following?.stop.abort();
    this.following = query && {
      query,
      subscription: this.cache.subscribe(nodePrincipal("edgehub"), query, this.representation),
      stop: new AbortController(),
    };
    this.wanted.emit();
  }

  /** A view that comes from disk may be old. This waits until its watch has replayed what was missed, if it can. */
  async caughtUp(signal: AbortSignal): Promise<void> {
    const query = this.following?.query;
    const view =
      query && this.cache.catalog.find({ identity: NODE_IDENTITY, query, asked: this.representation, single: false });
    if (view) await this.cache.reflectorOf(view)?.past(["starting", "catching-up"], signal);
  }

  async run(signal: AbortSignal): Promise<void> {
    signal.addEventListener("abort", () => this.want(undefined), { once: true });
    while (!signal.aborted) await (this.following ? this.follow(this.following) : this.wanted.next(signal));
  }

  private async follow(following: Following): Promise<void> {
    const { subscription, stop } = following;
    const unsubscribe = subscription.changed.add(() => {
      const { state } = subscription;
      if (state) following.known = { representation: state.representation, items: state.items() };
      this.changed.emit();
    });
    await subscription.run(stop.signal).finally(unsubscribe);
  }
}

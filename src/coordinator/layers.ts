/** Layers around the link and the cache's source. They pass everything through until this hub joins a pool. */
import { Emitter, type Unsubscribe } from "../base/index.js";
import { type CloudSource, type ClusterGuard, NODE_IDENTITY, type Source } from "../cache/index.js";
import type {
  Cloud,
  CloudRequest,
  CloudResponse,
  CredentialMode,
  GatewayRoutes,
  Link,
  UpgradeRoute,
} from "../cloud/index.js";
import { selectsAll, type WatchEvent } from "../kube/index.js";
import type { CoreLayers } from "../proxy/index.js";

export class Layers implements CoreLayers {
  cloud: ReplaceableCloud | undefined;
  /** A hub in `--working-mode cloud` has none. */
  source: ReplaceableSource | undefined;

  readonly wrapCloud = (ownLink: Cloud): Cloud => {
    this.cloud = new ReplaceableCloud(ownLink);
    return this.cloud;
  };

  readonly wrapSource = (cloud: CloudSource, guard: ClusterGuard): Source => {
    this.source = new ReplaceableSource(cloud, guard);
    return this.source;
  };
}

class ReplaceableCloud implements Cloud {
  readonly linkChanged = new Emitter<[Link]>();
  private readonly unsubscribe: Unsubscribe;

  constructor(private inner: Cloud) {
    this.unsubscribe = inner.linkChanged.add((link) => this.linkChanged.emit(link));
  }

  /** Call it once, with a cloud whose link is in the same state. */
  replace(cloud: Cloud): void {
    this.unsubscribe();
    this.inner = cloud;
    cloud.linkChanged.add((link) => this.linkChanged.emit(link));
  }

  get link(): Link {
    return this.inner.link;
  }

  get roundTripMs(): number {
    return this.inner.roundTripMs;
  }

  get gateway(): GatewayRoutes | undefined {
    return this.inner.gateway;
  }

  request(request: CloudRequest): Promise<CloudResponse> {
    return this.inner.request(request);
  }

  upgradeRoute(credentialMode: CredentialMode): Promise<UpgradeRoute> {
    return this.inner.upgradeRoute(credentialMode);
  }
}

export class ReplaceableSource implements Source {
  readonly changed = new Emitter();
  private inner: Source;
  private readonly replaced = new Emitter();
  private readonly unsubscribe: Unsubscribe;

  constructor(
    readonly cloud: CloudSource,
    readonly guard: ClusterGuard,
  ) {
    this.inner = cloud;
    this.unsubscribe = cloud.changed.add(() => this.changed.emit());
  }

  /** Call it once. The watches that a pool could serve end, and their reflectors resume them on `source`. */
  replace(source: Source): void {
    this.unsubscribe();
    this.inner = source;
    source.changed.add(() => this.changed.emit());
    this.replaced.emit();
  }

  readonly origin: Source["origin"] = (spec) => this.inner.origin(spec);
  readonly isReplicaCurrent: NonNullable<Source["isReplicaCurrent"]> = (spec) =>
    this.inner.isReplicaCurrent?.(spec) ?? false;
  readonly list: Source["list"] = (...request) => this.inner.list(...request);
  readonly itemKind: Source["itemKind"] = (...request) => this.inner.itemKind(...request);

  readonly watch: Source["watch"] = async (spec, from, principal, signal) => {
    if (this.inner !== this.cloud || spec.identity !== NODE_IDENTITY || !selectsAll(spec.query))
      return this.inner.watch(spec, from, principal, signal);
    signal.throwIfAborted();
    const ending = new AbortController();
    const end = (): void => ending.abort();
    void this.replaced.next(ending.signal).then(() => {
      signal.removeEventListener("abort", end);
      end();
    });
    signal.addEventListener("abort", end);
    const isReplaced = (): boolean => this.inner !== this.cloud && !signal.aborted;
    async function* untilReplaced(batches: AsyncIterable<WatchEvent[]>): AsyncGenerator<WatchEvent[]> {
      try {
        yield* batches;
      } catch (error) {
        if (!isReplaced()) throw error;
      } finally {
        end();
      }
    }
    try {
      return untilReplaced(await this.cloud.watch(spec, from, principal, ending.signal));
    } catch (error) {
      end();
      if (isReplaced()) return this.inner.watch(spec, from, principal, signal);
      throw error;
    }
  };
}

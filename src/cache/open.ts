import { type Runtime, USER_AGENT } from "../base/index.js";
import type { Cloud } from "../cloud/index.js";
import type { Cache } from "./cache.js";
import { ClusterGuard } from "./consistency/cluster-guard.js";
import { Revocations } from "./consistency/revocations.js";
import { CacheStorage, type StorageFolders } from "./persistence/cache-storage.js";
import { CloudSource } from "./source/cloud-source.js";
import type { Source } from "./source/source.js";
import { ViewManager } from "./view-manager.js";
import { ViewsBehind } from "./watch/views-behind.js";

export interface OpenCache {
  cache: Cache;
  storage: CacheStorage;
}

export interface CacheOptions {
  /** Without it, views stay in memory and only while they are watched. */
  disk?: (StorageFolders & { maxBytes: number }) | undefined;
  /** Lets the pool serve views in place of the cloud. */
  wrapSource?(source: CloudSource, guard: ClusterGuard): Source;
  /** Two caches in one process share this, because they report under one problem code. */
  behind?: ViewsBehind;
}

/** Opens a cache, and registers its background work with `runtime`. */
export async function openCache(runtime: Runtime, cloud: Cloud, options: CacheOptions = {}): Promise<OpenCache> {
  const { log, problems } = runtime;
  const { disk, behind = new ViewsBehind(problems) } = options;
  const storage = new CacheStorage(disk, problems, log);
  await storage.open();
  const cloudSource = new CloudSource(cloud, USER_AGENT);
  const guard = new ClusterGuard(cloudSource, storage, log);
  cloud.linkChanged.add(() => guard.markUnverified());
  guard.wasReset.add(() => cloudSource.lists.clear());
  const cache = new ViewManager({
    storage,
    source: options.wrapSource?.(cloudSource, guard) ?? cloudSource,
    cloud: cloudSource,
    guard,
    revocations: new Revocations(cloud),
    behind,
    maxBytes: disk?.maxBytes ?? 0,
    log,
  });
  runtime.start("cache", (signal) => cache.run(signal));
  if (disk) runtime.start("storage", (signal) => storage.run(signal));
  return { cache, storage };
}

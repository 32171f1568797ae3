import { Cache } from "../cache/cache.js";
import { CloudSource } from "../cache/cloud-source.js";
import { ClusterGuard } from "../cache/cluster-guard.js";
import type { Source } from "../cache/source.js";
import { Storage, type StorageFolders } from "../cache/storage.js";
import type { Cloud } from "../cloud/contract.js";
import type { Runtime } from "./runtime.js";
import { USER_AGENT } from "./version.js";

export interface WiredCache {
  cache: Cache;
  storage: Storage;
}

/** With no `disk`, views live in memory while they are watched. `wrapSource` lets the pool stand before the cloud. */
export async function wireCache(
  runtime: Runtime,
  cloud: Cloud,
  disk?: StorageFolders & { maxBytes: number },
  wrapSource: (source: CloudSource, guard: ClusterGuard) => Source = (source) => source,
): Promise<WiredCache> {
  const { log, problems } = runtime;
  const storage = new Storage(disk, problems, log);
  await storage.open();
  const cloudSource = new CloudSource(cloud, USER_AGENT);
  const guard = new ClusterGuard(cloudSource, storage, log);
  cloud.linkChanged.add(() => guard.doubt());
  const maxBytes = disk?.maxBytes ?? 0;
  const cache = new Cache({
    storage,
    source: wrapSource(cloudSource, guard),
    cloud: cloudSource,
    guard,
    maxBytes,
    log,
  });
  runtime.start("cache", (signal) => cache.run(signal));
  if (disk) runtime.start("storage", (signal) => storage.run(signal));
  return { cache, storage };
}

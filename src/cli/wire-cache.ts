import { Cache } from "../cache/cache.js";
import { CloudSource } from "../cache/cloud-source.js";
import { ClusterGuard } from "../cache/cluster-guard.js";
import { Revocations } from "../cache/revocations.js";
import type { Source } from "../cache/source.js";
import { Storage, type StorageFolders } from "../cache/storage.js";
import { ViewsBehind } from "../cache/views-behind.js";
import type { Cloud } from "../cloud/contract.js";
import type { Runtime } from "./runtime.js";
import { USER_AGENT } from "./version.js";

export interface WiredCache {
  cache: Cache;
  storage: Storage;
}

/** Both caches of a hub report through one problem. */
let behind: ViewsBehind | undefined;

function viewsBehind({ problems }: Runtime): ViewsBehind {
  behind ??= new ViewsBehind(problems);
  return behind;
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
  guard.wasReset.add(() => cloudSource.lists.clear());
  const maxBytes = disk?.maxBytes ?? 0;
  const cache = new Cache({
    storage,
    source: wrapSource(cloudSource, guard),
    cloud: cloudSource,
    guard,
    revocations: new Revocations(cloud),
    behind: viewsBehind(runtime),
    maxBytes,
    log,
  });
  runtime.start("cache", (signal) => cache.run(signal));
  if (disk) runtime.start("storage", (signal) => storage.run(signal));
  return { cache, storage };
}

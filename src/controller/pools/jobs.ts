/** The jobs of `--manage-pools`. docs/internals/managed-pools.md describes how they work together. */
import type { Cache } from "../../cache/index.js";
import type { Job } from "../job.js";
import type { PoolSettings } from "./flags.js";
import { PoolIndexes } from "./indexes.js";
import { memberJob } from "./member-job.js";
import { poolJob } from "./pool-job.js";
import { signerJob } from "./signer-job.js";
import { PoolStore } from "./store.js";

export function poolJobs(cache: Cache, settings: PoolSettings): Job[] {
  const store = new PoolStore(new PoolIndexes(cache, settings["pool-namespace"]));
  return [poolJob(store, settings), memberJob(store), signerJob(store, settings["pool-certificate-lifetime"])];
}

import type { Cache } from "../cache/cache.js";
import type { LensChooser } from "../cache/lens.js";
import type { Storage } from "../cache/storage.js";
import type { TokenStore } from "../cache/token-store.js";
import type { CloudClient } from "../cloud/cloud.js";
import type { Cloud } from "../cloud/contract.js";
import type { Exclusions } from "../proxy/exclusions.js";
import type { Routes } from "../proxy/management.js";
import type { Metrics } from "../proxy/metrics.js";
import type { WriteHook } from "../proxy/writes/write.js";
import type { Runtime } from "./runtime.js";
import type { Access } from "./wire-cloud.js";

/** The hub's core, and the places where features join it. Only the wiring in this folder sees it whole. */
export interface Hub {
  nodeName: string;
  runtime: Runtime;
  metrics: Metrics;
  access: Access;
  cloud: Cloud & Pick<CloudClient, "servers">;
  /** On disk, or in memory alone in `--working-mode cloud`. */
  cache: Cache;
  /** In memory alone, for what `exclusions` keeps off the disk. */
  passing: Cache;
  exclusions: Exclusions;
  storage: Storage;
  /** The last real service-account tokens, by `tokenKey`. */
  tokens: TokenStore;
  /** Applied to answers in this order. */
  lenses: LensChooser[];
  hooks: WriteHook[];
  routes: Routes;
  /** The sections of `/v1/status`. */
  status: Map<string, () => unknown>;
}

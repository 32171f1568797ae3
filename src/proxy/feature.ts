/** How a feature joins the hub. docs/internals/features.md has a worked example. */

import type { IncomingMessage, Server } from "node:http";
import type { FlagTable, Log, Metrics, Problems, Settings, Task } from "../base/index.js";
import type { Cache, CacheStorage, CloudSource, ClusterGuard, Principal, Source } from "../cache/index.js";
import type { Access, Cloud, CloudClient } from "../cloud/index.js";
import type { WrapStore } from "../storage/index.js";
import type { RequestContext } from "./context.js";
import type { coreFlags } from "./core-flags.js";
import type { Exclusions } from "./exclusions.js";
import type { Middleware } from "./middleware.js";
import type { ResponseCache } from "./reads/response-cache.js";
import type { ListenAddress, Listener } from "./server/listener.js";
import type { Route } from "./server/management.js";
import type { TransformerFactory } from "./transformer.js";

/** The parts of one running feature. The hub opens no port until it has them from every feature. */
export interface Feature<Api = undefined> {
  /** Each wraps every request on the API ports. The first feature's middleware is the outermost. */
  middleware?: Middleware[];
  /** Each may change objects on their way to a client. They apply in the order of the features. */
  transformers?: TransformerFactory[];
  /** Sees each error that the hub answers itself, also to a request whose sender it could not confirm. */
  onOwnFailure?(failure: OwnFailure): void;
  /** Gives a sentence to add to such an error, which says what the client can do instead. */
  hintFor?(failure: OwnFailure): string | undefined;
  /** Routes of the management port, by method and path, such as `GET /v1/pool`. */
  routes?: Record<string, Route>;
  /** Sections of `/v1/status`, by name. A section that gives `undefined` is left out. */
  status?: Record<string, () => unknown>;
  /** Background work, by the name under which a failure is logged. A task that fails is started again. */
  tasks?: Record<string, Task>;
  /** Opens the feature's own API ports. */
  listen?(serve: ServeApi): Promise<void>;
  /** Runs when the hub is told to stop, before the tasks end. */
  stop?(): void | Promise<void>;
  /** What later features get from `hub.use`. */
  api?: Api;
}

export interface OwnFailure extends Pick<RequestContext, "message" | "request"> {
  principal: Principal | undefined;
  status: number;
}

/** Serves the Kubernetes API on `server`, to the clients that `authenticate` accepts. */
export type ServeApi = (server: Server, address: ListenAddress, authenticate: Authenticate) => Promise<Listener>;

/** Returns the sender of a request, or throws a `StatusError`. */
export type Authenticate = (message: IncomingMessage) => Promise<Principal> | Principal;

/** What exists before the cache is opened. */
export interface HubBase<Flags extends FlagTable = Record<never, never>> {
  settings: Settings<typeof coreFlags & Flags>;
  nodeName: string;
  log: Log;
  recentLog: { text(): string };
  problems: Problems;
  metrics: Metrics;
  access: Access;
  /** This node's own link to the cloud. It is never relayed. */
  ownLink: CloudClient;
}

/** What a feature is built from. */
export interface Hub<Flags extends FlagTable = Record<never, never>> extends HubBase<Flags> {
  /** The connection to the cloud for all ordinary requests. It may be relayed. */
  cloud: Cloud;
  /** On disk, or in memory alone in `--working-mode cloud`. */
  cache: Cache;
  /** In memory alone, for what `exclusions` keeps off the disk. */
  ephemeralCache: Cache;
  /** Discovery and other responses that are kept whole. */
  responseCache: ResponseCache;
  exclusions: Exclusions;
  /** Gives tables for a feature's own records. */
  storage: CacheStorage;
  /** Adds background work, as `Feature.tasks` does, for a part of a feature that is loaded later. */
  startTask(name: string, task: Task): void;
  /** The `api` of a feature that comes earlier in the list. */
  use<Api>(feature: { create(...args: never[]): MaybePromise<Feature<Api>> }): Api;
}

/** Layers that a feature puts around the hub's core. */
export interface CoreLayers {
  /** The first feature's layer is the outermost. */
  wrapCloud?(cloud: Cloud): Cloud;
  /** Puts another source of views before the cloud. Only one feature may have this. */
  wrapSource?(source: CloudSource, guard: ClusterGuard): Source;
  /** Wraps each store on disk. Only one feature may have this. */
  wrapStore?: WrapStore;
}

type MaybePromise<Value> = Value | Promise<Value>;

export interface FeatureDefinition<Flags extends FlagTable = FlagTable, Api = unknown, Prepared = unknown> {
  flags?: Flags;
  /** Throws an `InputError` for flags that do not go together. `edgehub install` calls it too. */
  checkSettings?(settings: Settings<typeof coreFlags & Flags>): void;
  /** Runs before the cache is opened. Only a feature that has `CoreLayers` needs it. */
  prepare?(base: HubBase<Flags>): Promise<Prepared & CoreLayers>;
  /** Builds the feature. One that is off returns `{}`, and imports none of its code. */
  create(hub: Hub<Flags>, prepared: Prepared): MaybePromise<Feature<Api>>;
}

/** Gives a definition its types. */
export function defineFeature<Flags extends FlagTable = Record<never, never>, Api = undefined, Prepared = undefined>(
  definition: FeatureDefinition<Flags, Api, Prepared>,
): FeatureDefinition<Flags, Api, Prepared> {
  return definition;
}

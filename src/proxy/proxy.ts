/** Builds the request pipeline from the features' parts, and serves it on ports. */
import type { IncomingMessage, ServerResponse } from "node:http";
import type { Asker } from "../cache/index.js";
import type { Runtime } from "../base/index.js";
import { isNodeLease, type ApiRequest, type ResourceRequest } from "../kube/index.js";
import { Documents } from "./reads/response-cache.js";
import type { Feature, Hub, ServeApi } from "./feature.js";
import { Gets } from "./reads/get.js";
import { createAdmission } from "./limits/create-admission.js";
import { Strangers } from "./limits/unauthenticated-connections.js";
import { Lists } from "./reads/list.js";
import { type Handlers, listen } from "./server/listener.js";
import { Pipeline } from "./pipeline.js";
import { Stalls } from "./server/stalls.js";

const MEBIBYTE = 1024 * 1024;
/** Discovery and OpenAPI of a cluster with hundreds of groups, for a dozen identities. */
const DOCUMENT_BOUNDS = { entries: 5_000, bytes: 64 * MEBIBYTE };
/** One record for each refused GET. */
const MARK_BOUNDS = { entries: 5_000, bytes: 1 };

/** The returned function serves the Kubernetes API on one more port. */
export function createProxy(hub: Hub, features: readonly Feature<unknown>[], runtime: Runtime): ServeApi {
  const { nodeName, cloud, cache, passing, exclusions, storage, metrics, log } = hub;
  const admission = createAdmission(hub, runtime);
  const documents = new Documents(cloud, storage.shelf("documents", "bulk", DOCUMENT_BOUNDS), cache.revocations);
  const isLazy = (request: ResourceRequest): boolean => isNodeLease(request, nodeName);
  const isExcluded = (asker: Asker, request: ApiRequest): boolean =>
    exclusions.hasClient(asker) ||
    (request.kind === "resource" && exclusions.hasResource(request, request.subresource));
  const pipeline = new Pipeline({
    nodeName,
    cloud,
    cacheFor: (asker, request) => (isExcluded(asker, request) ? passing : cache),
    fairQueue: admission.turns.middleware,
    middleware: features.flatMap(({ middleware }) => middleware ?? []),
    transformers: features.flatMap(({ transformers }) => transformers ?? []),
    documents,
    gets: new Gets(documents, storage.shelf("marks", "essential", MARK_BOUNDS), isLazy),
    lists: new Lists(documents),
    metrics,
    log,
  });
  runtime.beforeStop(async () => pipeline.endWatches());
  const stalls = new Stalls();
  // Requests wait until every port is open, as a filter sends pods only to a port that serves.
  const started = new Promise<void>((resolve) => runtime.start("proxy", async () => resolve()));

  return async (server, address, identify) => {
    const strangers = new Strangers();
    const admit = async (message: IncomingMessage, response: ServerResponse): Promise<Asker> => {
      await started;
      const asker = admission.admit(await identify(message), message, response);
      strangers.identified(message.socket);
      return asker;
    };
    const handlers: Handlers = {
      takesUpgrades: true,
      request(message, response, arrivedAt) {
        void pipeline.handle(() => admit(message, response), message, response, arrivedAt);
      },
    };
    const listener = await listen(server, address, handlers, strangers, stalls);
    runtime.beforeStop(() => listener.close());
    return listener;
  };
}

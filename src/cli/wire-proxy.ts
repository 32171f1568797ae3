import type { IncomingMessage, Server, ServerResponse } from "node:http";
import type { Asker } from "../cache/asker.js";
import type { ResourceRequest } from "../kube/request.js";
import { Documents } from "../proxy/documents.js";
import { Gets } from "../proxy/get.js";
import type { Admission } from "../proxy/limits/admission.js";
import { Strangers } from "../proxy/limits/strangers.js";
import { Lists } from "../proxy/list.js";
import { type Address, type Handlers, type Listener, listen } from "../proxy/listener.js";
import { type Around, type Identify, Pipeline, type PipelineParts } from "../proxy/pipeline.js";
import { Stalls } from "../proxy/stalls.js";
import { Events } from "../proxy/writes/events.js";
import { isNodeLease, lease, registration } from "../proxy/writes/node.js";
import { Outbox } from "../proxy/writes/outbox.js";
import { type ReviewToken, reviews } from "../proxy/writes/reviews.js";
import { tokens } from "../proxy/writes/tokens.js";
import { type WriteParts, Writes } from "../proxy/writes/writes.js";
import type { Hub } from "./hub.js";

const MEBIBYTE = 1024 * 1024;

export const SHELF_BOUNDS = {
  /** A few for each pod of the largest node. Those of pods that are gone age out, as kubelet renews the rest hourly. */
  tokens: { entries: 4_000, bytes: 16 * MEBIBYTE },
  /** Kubelet asks one question for each caller and path. */
  reviews: { entries: 2_000, bytes: 2 * MEBIBYTE },
  /** Days of a troubled node's events. When it is full, new ones get a 503. */
  outbox: { entries: 5_000, bytes: 8 * MEBIBYTE },
  /** Discovery and OpenAPI of a cluster with hundreds of groups, for a dozen identities. */
  documents: { entries: 5_000, bytes: 64 * MEBIBYTE },
  /** One for each refused GET. */
  marks: { entries: 5_000, bytes: 1 },
};

/** Which reads are served from views that the node holds for everyone. */
export type Sharing = Pick<PipelineParts, "share"> &
  Pick<WriteParts, "sharedOwner"> & {
    /** Sees each answer, since a 401 or 403 outdates what was remembered of its caller. */
    around: Around;
    reviewToken: ReviewToken;
  };

/** Serves the Kubernetes API on `server`, to those whom `identify` lets in. */
export type OpenPort = (server: Server, address: Address, identify: Identify) => Promise<Listener>;

export function wireProxy(hub: Hub, sharing: Sharing, admission: Admission, around?: Around): OpenPort {
  const { cloud, cache, passing, exclusions, storage, metrics, runtime, nodeName, hooks, lenses } = hub;
  const { log } = runtime;
  const outboxShelf = storage.shelf("outbox", "essential", SHELF_BOUNDS.outbox, false);
  const outbox = new Outbox(cloud, outboxShelf, log, storage.stores.essential);
  runtime.start("outbox", (signal) => outbox.run(signal));
  metrics.gauge("edgehub_outbox_events", "Events that wait for the cloud.", () => outbox.size());
  metrics.counter(
    "edgehub_outbox_refused_total",
    "Events from the outbox that the cloud refused.",
    () => outbox.refused,
  );

  const verdicts = storage.shelf("reviews", "essential", SHELF_BOUNDS.reviews);
  const standIns = [
    registration(),
    lease(nodeName),
    tokens(hub.tokens),
    reviews(verdicts, sharing.reviewToken),
    new Events(outbox),
  ];
  const isLazy = (request: ResourceRequest): boolean => isNodeLease(request, nodeName);
  const documents = new Documents(cloud, storage.shelf("documents", "bulk", SHELF_BOUNDS.documents), cache.revocations);
  const pipeline = new Pipeline({
    cloud,
    kept: cache.keeps ? cache : undefined,
    passing,
    exclusions,
    share: sharing.share,
    lenses,
    documents,
    gets: new Gets(documents, storage.shelf("marks", "essential", SHELF_BOUNDS.marks), isLazy),
    lists: new Lists(documents),
    writes: new Writes({ cloud, standIns, hooks, isLazy, sharedOwner: sharing.sharedOwner }),
    around: admission.turns.around((exchange, next) =>
      sharing.around(exchange, around ? () => around(exchange, next) : next),
    ),
    observe: (request, client, status, source) => metrics.countAnswer(request, client, status, source),
    log,
  });
  runtime.beforeStop(async () => pipeline.endWatches());
  const stalls = new Stalls();
  // A port opens before later features have added their filters and hooks, so its requests wait for the start.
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

import { auth } from "../auth/index.js";
import type { Feature, Hub } from "../proxy/index.js";
import { Events } from "./events.js";
import { middlewareOf } from "./handler.js";
import { lease, registration } from "./node.js";
import { Outbox } from "./outbox.js";
import { reviews } from "./reviews.js";
import { tokens } from "./tokens.js";

const MEBIBYTE = 1024 * 1024;
/** Kubelet sends one review for each caller and path. */
const REVIEW_BOUNDS = { entries: 2_000, bytes: 2 * MEBIBYTE };
/** This holds days of a troubled node's events. When the outbox is full, new events get a 503. */
const OUTBOX_BOUNDS = { entries: 5_000, bytes: 8 * MEBIBYTE };

export function create({ nodeName, cloud, storage, metrics, log, use }: Hub): Feature {
  const { issuedTokens, knownTokens } = use(auth);
  const outboxTable = storage.table("outbox", "essential", OUTBOX_BOUNDS, false);
  const outbox = new Outbox(cloud, outboxTable, log, storage.stores.essential);
  metrics.gauge("edgehub_outbox_events", "Events that wait for the cloud.", () => outbox.size());
  metrics.counter(
    "edgehub_outbox_refused_total",
    "Events from the outbox that the cloud refused.",
    () => outbox.refused,
  );
  const handlers = [
    registration(),
    lease(nodeName),
    tokens(issuedTokens),
    reviews(storage.table("reviews", "essential", REVIEW_BOUNDS), knownTokens),
    new Events(outbox),
  ];
  return { middleware: handlers.map(middlewareOf), tasks: { outbox: (signal) => outbox.run(signal) } };
}

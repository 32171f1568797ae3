import { auth } from "../auth/index.js";
import { overlay } from "../overlay/index.js";
import type { Feature, Hub, Middleware } from "../proxy/index.js";
import { JOURNAL_TABLE } from "../storage/index.js";
import { Events } from "./events.js";
import { middlewareOf } from "./handler.js";
import { Changes } from "./journal/changes.js";
import { Credentials } from "./journal/credentials.js";
import { Delivery, summaryOf } from "./journal/delivery.js";
import { EventQueue } from "./journal/event-queue.js";
import { Failures } from "./journal/failures.js";
import { JOURNAL_BOUNDS, Journal } from "./journal/journal.js";
import { Registration } from "./journal/registration.js";
import { isUp, runRounds } from "./journal/sending.js";
import { LocalObjects } from "./local/local-objects.js";
import { LocalWrites } from "./local/local-writes.js";
import { prepareSchema } from "./local/objects.js";
import { lease, registration } from "./node.js";
import { NodeEvents } from "./node-events.js";
import { reviews } from "./reviews.js";
import { tokens } from "./tokens.js";

/** Kubelet sends one review for each caller and path. */
const REVIEW_BOUNDS = { entries: 2_000, bytes: 2 * 1024 * 1024 };
/** The status names this many of the writes that wait. */
const MAX_LISTED = 20;

export async function create(hub: Hub): Promise<Feature<{ events: NodeEvents }>> {
  const { nodeName, cloud, cache, storage, problems, log, use } = hub;
  const { issuedTokens, knownTokens, writeRights, tokenIssued } = use(auth);
  const openTable = (name: string): Journal =>
    new Journal(storage.table(name, "essential", JOURNAL_BOUNDS, false), storage.stores.essential, problems);
  const journal = openTable(JOURNAL_TABLE);
  const events = new EventQueue(cloud, journal, openTable("outbox"), log);
  const nodeEvents = new NodeEvents(events);
  const failures = new Failures(nodeName, journal, events, problems);
  const changes = new Changes(journal);
  const credentials = new Credentials(cloud, changes);
  const objects = new LocalObjects({ nodeName, cache, overlay: use(overlay), journal, changes });
  const node = new Registration({ nodeName, cloud, journal, changes, failures, read: (each) => objects.readOwn(each) });
  const delivery = new Delivery({
    nodeName,
    cloud,
    changes,
    credentials,
    failures,
    isRegistering: () => !!node.summary,
  });
  const parts = { events, failures, changes, objects, node, delivery };

  let isLoaded = false;
  const load = (): Promise<boolean> =>
    changes.lock.run(async () => {
      if (isLoaded || !(await events.open())) return isLoaded;
      if (journal.keys("node-").length + journal.keys("state-status").length > 0) await prepareSchema();
      for (const part of [changes, objects, node, failures]) await part.load();
      isLoaded = true;
      return true;
    });
  await load().catch(() => {});

  tokenIssued.add((principal) => credentials.note(principal));
  // A restored cloud counts versions again.
  cache.wasReset.add(() => void changes.forgetDelivered(0));
  const withdrawStatus = (): void => {
    if (isUp(cloud)) void changes.lock.run(() => objects.withdrawStatus());
  };
  cloud.linkChanged.add(withdrawStatus);
  const round = async (): Promise<boolean> => {
    if (!(await load())) return false;
    failures.expire();
    if (!isUp(cloud)) return true;
    withdrawStatus();
    await changes.forgetDelivered();
    const isRegistered = await node.deliver().catch(() => false);
    return (await delivery.deliverAll()) && isRegistered;
  };

  const observe: Middleware = (context, next) => {
    credentials.note(context.principal);
    node.noteRequest(context);
    return next(context);
  };
  const handlers = [
    registration(nodeName, node),
    lease(nodeName),
    tokens(issuedTokens),
    reviews(storage.table("reviews", "essential", REVIEW_BOUNDS), knownTokens),
    new Events(events, nodeEvents),
  ];
  const writes = new LocalWrites({ nodeName, rights: writeRights, objects, changes, credentials, delivery, load });
  return {
    middleware: [observe, writes.middleware, ...handlers.map(middlewareOf)],
    api: { events: nodeEvents },
    status: describe(hub, parts),
    tasks: {
      "journal: Events": (signal) => events.run(signal),
      "journal: writes": (signal) =>
        runRounds(cloud, [changes.added, credentials.renewed, node.changed, objects.statusChanged], round, signal),
    },
  };
}

interface Parts {
  events: EventQueue;
  failures: Failures;
  changes: Changes;
  objects: LocalObjects;
  node: Registration;
  delivery: Delivery;
}

/** Registers the metrics, and returns the status section. */
function describe({ metrics }: Hub, { events, failures, changes, objects, node, delivery }: Parts): Feature["status"] {
  const waiting = (): object[] => [
    ...(node.summary ? [{ ...node.summary, waitingFor: node.waitingFor }] : []),
    ...changes.pending.map((change) => ({ ...summaryOf(change), waitingFor: delivery.waitingFor(change) })),
  ];
  metrics.gauge("edgehub_outbox_events", "Events that wait for the cloud.", () => events.size);
  metrics.counter(
    "edgehub_outbox_refused_total",
    "Events from the journal that the cloud refused.",
    () => events.refused,
  );
  metrics.gauge("edgehub_journal_writes", "Offline writes that wait for the cloud.", () => waiting().length);
  metrics.counter("edgehub_journal_delivered_total", "Offline writes that the cloud accepted.", () => delivery.count);
  metrics.counter(
    "edgehub_journal_failed_total",
    "Offline writes that were refused or given up.",
    () => failures.count,
  );
  return {
    journal() {
      const writes = waiting();
      return {
        pending: events.size + writes.length,
        events: events.size,
        refusedEvents: events.refused,
        writes: writes.slice(0, MAX_LISTED),
        localNodeStatus: objects.hasStatus,
        failed: failures.recent,
      };
    },
  };
}

import { once } from "node:events";
import { createServer as createHttpServer } from "node:http";
import { createServer as createHttpsServer } from "node:https";
import { createServer, isIPv6 } from "node:net";
import { describeRole, InputError, Metrics, Runtime, VERSION } from "../base/index.js";
import { listen, listenError } from "../proxy/index.js";
import { isLoopback } from "./access.js";
import { Archive } from "./archive.js";
import { Entrance } from "./entrance.js";
import type { CollectorSettings } from "./flags.js";
import { Fleet } from "./fleet.js";
import { groupOf } from "./groups.js";
import { GrpcApi } from "./grpc-api.js";
import { type HttpOptions, httpApi } from "./http-api.js";
import { Intake } from "./intake.js";
import { KeyFiles } from "./key-files.js";

/** Resolves when the collector has stopped. */
export async function runCollector(settings: CollectorSettings): Promise<void> {
  checkSettings(settings);
  const runtime = new Runtime(settings["log-level"]);
  const keys = await KeyFiles.open(settings);
  const archive = await Archive.open(settings["root-dir"], runtime);
  const intake = new Intake(archive.store, runtime.log);
  const fleet = new Fleet(archive.store, intake, () => archive.save());
  runtime.start("keys", (signal) => keys.run(runtime.problems, signal));
  runtime.start("store", (signal) => archive.run(signal));
  runtime.start("intake", (signal) => intake.run(signal));

  const grpc = new GrpcApi(intake, fleet, { reader: settings["reader-groups"], operator: settings["operator-groups"] });
  await openGrpc(runtime, keys, settings, grpc);

  const metrics = describe(runtime, archive, intake, fleet);
  const page = await openHttp(runtime, keys, settings, {
    fleet,
    tokens: () => keys.current.tokens,
    metrics: async () => ({ type: metrics.registry.contentType, body: await metrics.text() }),
  });
  runtime.log.info({ version: VERSION, grpcPort: settings["grpc-port"], page, nodes: archive.store.size }, "started");
  await runtime.serve();
}

function checkSettings(settings: CollectorSettings): void {
  for (const name of ["tls-cert-file", "tls-private-key-file", "client-ca-file", "root-dir"] as const) {
    if (!settings[name]) throw new InputError(`--${name} is missing`, "see edgehub collector --help");
  }
  if (!isLoopback(settings["http-bind-address"]) && !settings["reader-token-file"]) {
    throw new InputError(
      `anyone who reaches ${settings["http-bind-address"]} could read the fleet`,
      "give --reader-token-file, or leave --http-bind-address on loopback",
    );
  }
}

/**
 * Every node calls at once after a restart. Node accepts one in each turn of its event loop, so those that are in are
 * still heard. This many take some 7 s: in a longer queue, hubs would give up before their turn. The rest call again.
 */
const BACKLOG = 1_024;

async function openGrpc(runtime: Runtime, keys: KeyFiles, settings: CollectorSettings, grpc: GrpcApi): Promise<void> {
  const [host, port] = [settings["grpc-bind-address"], settings["grpc-port"]];
  const entrance = new Entrance(keys.current.tls, runtime.log, (socket) => grpc.take(socket));
  keys.tlsChanged.add((tls) => entrance.useTls(tls));
  const server = createServer({ noDelay: true, pauseOnConnect: true }, (socket) => entrance.enter(socket));
  await once(server.listen({ ...(host && { host }), port, backlog: BACKLOG }), "listening").catch((error) => {
    const flags = { hostFlag: "--grpc-bind-address", portFlag: "--grpc-port" };
    throw listenError(error, { host: host || "this machine", port, ...flags });
  });
  server.on("error", (error) => runtime.log.warn({ cause: error.message }, "a connection could not be accepted"));
  runtime.beforeStop(async () => {
    server.close();
    grpc.close();
  });
}

/** Resolves to the page's address. */
async function openHttp(
  runtime: Runtime,
  keys: KeyFiles,
  settings: CollectorSettings,
  options: HttpOptions,
): Promise<string> {
  const [host, port] = [settings["http-bind-address"], settings["http-port"]];
  const { cert, key } = keys.current.tls;
  const secure = isLoopback(host) ? undefined : createHttpsServer({ cert, key });
  keys.tlsChanged.add((tls) => secure?.setSecureContext({ cert: tls.cert, key: tls.key }));
  const [server, serve] = [secure ?? createHttpServer(), httpApi(options)];
  const listener = await listen(
    server,
    { host, port, hostFlag: "--http-bind-address", portFlag: "--http-port" },
    { request: (message, response) => void serve(message, response) },
  );
  runtime.beforeStop(() => {
    // Watches never end by themselves.
    server.closeAllConnections();
    return listener.close();
  });
  return `${secure ? "https" : "http"}://${isIPv6(host) ? `[${host}]` : host}:${port}/`;
}

function describe({ problems }: Runtime, { store }: Archive, intake: Intake, fleet: Fleet): Metrics {
  const metrics = new Metrics();
  const all = () => groupOf("", store.all());
  describeRole(metrics, problems, "collector");
  metrics.gauge(
    "edgehub_fleet_nodes",
    "Nodes, by the state of their link.",
    () => {
      const group = all();
      return (["online", "relayed", "offline", "unknown"] as const).map((state) => [{ state }, group[state]]);
    },
    ["state"],
  );
  metrics.gauge(
    "edgehub_fleet_nodes_at_risk",
    "Autonomous nodes that would not survive a reboot.",
    () => all().rebootAtRisk,
  );
  metrics.gauge("edgehub_fleet_watches", "Open watches.", () => fleet.watches);
  metrics.counter("edgehub_fleet_reports_total", "Reports taken, heartbeats too.", () => intake.counts.reports);
  metrics.counter("edgehub_fleet_refusals_total", "Reports refused.", () => intake.counts.refusals);
  return metrics;
}

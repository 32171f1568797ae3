import { once } from "node:events";
import { createSecureServer } from "node:http2";
import { createServer } from "node:https";
import { text } from "node:stream/consumers";
import { Emitter } from "../../src/base/async/emitter.js";
import { Problems } from "../../src/base/runtime/problems.js";
import { CloudClient } from "../../src/cloud/cloud.js";
import { until } from "../lab/index.js";

/** Only a test that fails waits this long. */
export const PATIENCE_MS = 100_000;

export function recordingLog() {
  const lines = [];
  const record = (fields, message) => void lines.push({ ...fields, message });
  return { lines, debug() {}, info: record, warn: record, error: record };
}

/** Runs `work` until the test ends. */
export function during(context, work) {
  const stopping = new AbortController();
  const running = work(stopping.signal);
  const stop = () => {
    stopping.abort();
    return running;
  };
  context.onTestFinished(stop);
  return stop;
}

/** A running client, with a record of all that it reports. */
export function startCloud(context, urls, credentials, settings = {}) {
  const log = recordingLog();
  const problems = new Problems(recordingLog());
  const traffic = {};
  const states = [];
  const cloud = new CloudClient({
    servers: [urls].flat().map((url) => new URL(url)),
    balance: "priority",
    credentials: credentials.current ? credentials : { current: () => credentials, changed: new Emitter() },
    env: {},
    userAgent: "edgehub-test",
    log,
    problems,
    onTraffic({ client }, direction, bytes) {
      traffic[client] ??= { sent: 0, received: 0 };
      traffic[client][direction] += bytes;
    },
    ...settings,
  });
  /** The client's own clock, which counts its ticks and so slows down with a busy machine. */
  const clock = (): number => cloud.all[0].health.now;
  let changedAt = 0;
  cloud.linkChanged.add((link) => {
    states.push(link.state);
    changedAt = clock();
  });
  const stop = during(context, (signal) => cloud.run(signal));

  const open = (method, path, { client = "test", token, headers, ...rest } = {}) =>
    cloud.request({
      credentialMode: token ? "caller" : "node",
      method,
      path,
      headers: { "content-type": "application/json", ...(token && { authorization: `Bearer ${token}` }), ...headers },
      account: { client, resource: "any", verb: "any" },
      ...rest,
    });

  async function call(method, path, options) {
    const { status, headers, body } = await open(method, path, options);
    return { status, headers, text: await text(body) };
  }

  /** An open watch: what it has delivered, and how it ended. */
  async function watch(path, options) {
    const { status, body } = await open("GET", path, options);
    const seen = { status, body, text: "", error: undefined };
    body.on("data", (chunk) => {
      seen.text += chunk;
    });
    body.on("error", (error) => {
      seen.error = error;
    });
    return seen;
  }

  /** Resolves with how long that took, by `clock`. */
  async function reaches(state): Promise<number> {
    const since = clock();
    await until(() => cloud.link.state === state, state, PATIENCE_MS);
    return changedAt - since;
  }

  return { cloud, log, problems, traffic, states, stop, open, call, watch, reaches, clock };
}

export const json = (value) => Buffer.from(JSON.stringify(value));

/** Listens on loopback until the test ends, and returns the port. */
export async function listen(context, server, host = "127.0.0.1") {
  const sockets = new Set();
  server.on("connection", (socket) => sockets.add(socket.on("error", () => {})));
  await once(server.listen(0, host), "listening");
  context.onTestFinished(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  return server.address().port;
}

/** A server for faults that the real one cannot be made to show. `/readyz` passes unless `routes` says otherwise. */
export async function startStandIn(context, ca, protocol, routes) {
  const { cert, key } = await ca.issue({ commonName: "stand-in", hosts: ["127.0.0.1"] });
  const seen = [];
  const server = (protocol === "h2" ? createSecureServer : createServer)({ cert, key }, (request, response) => {
    seen.push(`${request.method} ${request.url}`);
    request.on("error", () => {});
    (routes[request.url.split("?")[0]] ?? (() => response.end("ok")))(request, response);
  });
  server.keepAliveTimeout = 90_000;
  const port = await listen(context, server);
  const count = (line) => seen.filter((each) => each === line).length;
  return { server, port, url: `https://127.0.0.1:${port}`, count };
}

/** A hub's end of the protocol in this process, for tests that choose what it holds or sends. */
import { buffer } from "node:stream/consumers";
import { onTestFinished } from "vitest";
import { Emitter, Problems } from "../../src/base/index.js";
import { CloudClient, type CloudRequest, type Credentials } from "../../src/cloud/index.js";
import { GatewayServer, type Shared } from "../../src/gateway-client/gateway-server.js";
import { freePort, until } from "../lab/index.js";

const QUIET = { debug() {}, info() {}, warn() {}, error() {} };

/** It has no direct way to the API server. */
export async function startHubEnd(port: number, credentials: Credentials) {
  const shared: Shared = {
    url: new URL(`https://127.0.0.1:${port}`),
    ca: undefined,
    changed: new Emitter(),
    failure: undefined,
    counts: { wrongBases: 0, plainBytes: 0, codedBytes: 0 },
  };
  const cloud = new CloudClient({
    servers: [new URL(`https://127.0.0.1:${await freePort()}`)],
    balance: "priority",
    credentials: { current: () => credentials, changed: new Emitter() },
    env: {},
    userAgent: "test",
    log: QUIET,
    problems: new Problems(QUIET),
    onTraffic() {},
    makeGateway: (settings, routeTo) => new GatewayServer({ ...settings, route: routeTo(shared.url) }, shared),
  });
  const stop = new AbortController();
  void cloud.run(stop.signal);
  onTestFinished(() => stop.abort());
  await until(() => cloud.link.state !== "connecting", "the first verdict");
  const open = (path: string, more: Partial<CloudRequest> = {}) => {
    const account = { client: "test", resource: "", verb: "get" };
    return cloud.request({ credentialMode: "node", method: "GET", path, headers: {}, account, ...more });
  };
  return {
    cloud,
    shared,
    open,
    /** Also gives the bytes that the gateway sent for it. */
    async request(path: string, more: Partial<CloudRequest> = {}) {
      const before = shared.counts.codedBytes;
      const response = await open(path, more);
      const body = await buffer(response.body);
      return { ...response, body, codedBytes: shared.counts.codedBytes - before };
    },
  };
}

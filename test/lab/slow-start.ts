import { once } from "node:events";
import { connect, createServer, type Socket } from "node:net";
import type { ControlPlane } from "./control-plane.js";
import { freePort } from "./ports.js";
import { until } from "./until.js";

/** The RBAC authorizer needs the first of these, and the Node authorizer the second. */
const AUTHORIZER_KEYS = /\/registry\/(clusterroles|pods)/;

/**
 * Restarts the API server, and keeps it in the state in which it listens but its authorizers have not read etcd.
 * A node then gets 403 for /readyz and for its pods' Secrets and tokens. Resolves once it does.
 * Call `release` within 30 s, or the server may give up. It resolves once the server is ready.
 */
export async function restartApiServerSlowly(cp: ControlPlane): Promise<{ release(): Promise<void> }> {
  const { apiServer } = cp;
  const relay = await startEtcdRelay(cp.etcd.port);
  const node = await cp.nodeClient("slow-start-probe");
  await apiServer.kill();
  const ready = apiServer.start(
    apiServer.args.map((flag) => (flag.startsWith("--etcd-servers=") ? `--etcd-servers=${relay.url}` : flag)),
  );
  const refusing = until(
    async () => (await node.request("GET", "/readyz")).status === 403,
    "the starting API server to answer 403",
    90_000,
  );
  await Promise.race([refusing, ready]);
  return {
    async release() {
      relay.release();
      await ready;
    },
  };
}

/** Holds back etcd's answers to the authorizers. The server uses the relay until its next start. */
async function startEtcdRelay(etcdPort: number) {
  let held: Set<Socket> | undefined = new Set();
  const relay = createServer({ noDelay: true }, (server) => {
    const etcd = connect({ port: etcdPort, host: "127.0.0.1", noDelay: true });
    // The API server has one connection to etcd for each resource.
    server.on("data", (request: Buffer) => {
      if (held && AUTHORIZER_KEYS.test(request.toString("latin1"))) held.add(etcd.pause());
      etcd.write(request);
    });
    etcd.on("data", (answer: Buffer) => server.write(answer));
    for (const [one, other] of [
      [server, etcd],
      [etcd, server],
    ]) {
      one.on("error", () => {}).on("close", () => other.destroy());
    }
  });
  const port = await freePort();
  await once(relay.unref().listen(port, "127.0.0.1"), "listening");
  return {
    url: `http://127.0.0.1:${port}`,
    release() {
      for (const etcd of held ?? []) etcd.resume();
      held = undefined;
    },
  };
}

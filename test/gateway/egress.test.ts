/** The egress socket, with real hubs. Each kubelet is an echo server; test/kubelet/gateway.test.ts has real ones. */
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { readFileSync, statSync, writeFileSync } from "node:fs";
import { request } from "node:http";
import { createServer as createHttpsServer } from "node:https";
import { createConnection, createServer, type Socket } from "node:net";
import { join } from "node:path";
import { pipeline } from "node:stream";
import { connect } from "node:tls";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { parse } from "yaml";
import { useCloud } from "../hub/setup.js";
import { GatewayReplica, type GatewaySite, type LabGateway, startGatewaySite } from "../lab/gateway.js";
import { freePort, node, run, scratchDir, until } from "../lab/index.js";
import { newSocketPath, startEgressGateway, TUNNEL_ANNOTATION, untilRouted } from "./egress-rig.js";

const cloud = useCloud();
const sockets = [newSocketPath(), newSocketPath()];
let gateway: LabGateway;
let peerPorts: number[];
let sites: GatewaySite[];
let kubelets: Echo[];
let webhook: Echo;

type Echo = Awaited<ReturnType<typeof startEcho>>;

/** Answers `who` with its name, and `bulk` with `BULK` and a close. It sends anything else back. */
async function startEcho(name: string) {
  const open = new Set<Socket>();
  const server = createServer((socket) => {
    open.add(socket);
    socket.on("error", () => {}).on("close", () => open.delete(socket));
    socket.once("data", (first) => {
      if (String(first) === "who") return socket.write(name);
      if (String(first) === "bulk") return socket.end(BULK);
      socket.write(first);
      socket.pipe(socket);
    });
  });
  const port = await freePort();
  const listen = () => once(server.listen(port, "127.0.0.1"), "listening");
  await listen();
  return { server, open, port, listen };
}
const BULK = randomBytes(3_000_000);
const ROUNDS = 50;

beforeAll(async () => {
  ({ gateway, peerPorts } = await startEgressGateway(cloud.cp, sockets));
  [webhook, ...kubelets] = await Promise.all(["webhook", "a", "b"].map(startEcho));
  sites = [];
  for (const [index, nodeName] of ["a", "b"].entries()) {
    const oneReplica = { ...gateway, port: gateway.replicas[index].port };
    const args = [`--kubelet-addr=127.0.0.1:${kubelets[index].port}`];
    sites.push(await startGatewaySite(cloud.cp, oneReplica, { nodeName, args }));
    await untilRouted(gateway, { tunnel: index + 1 });
  }
});
afterAll(async () => {
  await Promise.all((sites ?? []).map((site) => site.stop()));
  await gateway?.stop();
  for (const { server } of [webhook, ...kubelets]) server.close();
});

/** Asks as the API server does. */
async function ask(target: string, socketPath = sockets[0]) {
  const [response, socket] = await once(request({ socketPath, method: "CONNECT", path: target }).end(), "connect");
  socket.on("error", () => {});
  onTestFinished(() => void socket.destroy());
  return { status: response.statusCode, text: response.statusMessage, socket: socket as Socket };
}

/** Who is at the other end, or the refusal. */
async function who(target: string, socketPath?: string): Promise<string> {
  const { status, text, socket } = await ask(target, socketPath);
  if (status !== 200) return `${status} ${text}`;
  socket.write("who");
  return String(await readAll(socket, 1));
}

/** Writes a node's own status with its own rights. It is undone after the test. */
async function claim(name: string, hostName: string, port = 10250, ip = "127.0.0.1") {
  const client = await cloud.cp.nodeClient(name);
  const write = async (addresses: object[] | null, Port: number) => {
    const { status } = await client.request("PATCH", `/api/v1/nodes/${name}/status`, {
      body: { status: { addresses, daemonEndpoints: { kubeletEndpoint: { Port } } } },
      headers: { "content-type": "application/merge-patch+json" },
    });
    expect(status).toBe(200);
    await untilSeen();
  };
  onTestFinished(() => write(null, 10250));
  const addresses = [
    { type: "Hostname", address: hostName },
    { type: "InternalIP", address: ip },
  ];
  await write(addresses, port);
}

/** A watch keeps its order, so the replicas have seen every change before a Node that is made now. */
async function untilSeen(): Promise<void> {
  await cloud.cp.admin.create(node(`marker-${randomBytes(4).toString("hex")}`));
  const { items } = await cloud.cp.admin.get("/api/v1/nodes");
  await untilRouted(gateway, {
    direct: items.filter(({ metadata }) => !metadata.annotations?.[TUNNEL_ANNOTATION]).length,
  });
}

async function readAll(socket: Socket, bytes = Number.POSITIVE_INFINITY): Promise<Buffer> {
  const chunks = [];
  for await (const chunk of socket) {
    chunks.push(chunk);
    bytes -= chunk.length;
    if (bytes <= 0) break;
  }
  return Buffer.concat(chunks);
}

async function noTunnelIsOpen(): Promise<void> {
  await until(async () => (await gateway.metric("edgehub_gateway_tunnels")) === 0, "the gateway's tunnels to close");
  await until(() => kubelets.every(({ open }) => open.size === 0), "the kubelets' connections to close");
}

test("each name leads to its own kubelet, through either replica", async () => {
  for (const socket of sockets)
    expect([await who("a:10250", socket), await who("B:10250", socket)]).toEqual(["a", "b"]);
  for (const replica of gateway.replicas) {
    const count = (route) => replica.metric("edgehub_gateway_egress_requests_total", { route, result: "ok" });
    expect([await count("tunnel"), await count("peer"), await replica.metric("edgehub_gateway_tunnel_hubs")]).toEqual([
      1, 1, 1,
    ]);
  }
  expect(statSync(sockets[0]).mode & 0o777).toBe(0o660);
  expect((await sites[0].hub.status()).tunnel.state).toBe("connected");
  await noTunnelIsOpen();
});

test.each(["a", "b"])("bytes to and from %s arrive whole, beside a tunnel whose reader has stopped", async (name) => {
  const stopped = await ask(`${name}:10250`);
  stopped.socket.write("bulk");
  const { socket } = await ask(`${name}:10250`);
  socket.write(BULK);
  expect((await readAll(socket, BULK.length)).equals(BULK)).toBe(true);
  expect((await readAll(stopped.socket)).equals(BULK)).toBe(true);
  await noTunnelIsOpen();
});

test("a tunnel leads only to kubelet, whichever port the Node names", async () => {
  expect(await who(`a:${webhook.port}`)).toBe("403 a tunnel to node a leads only to kubelet's port 10250");
  await claim("a", "a", webhook.port);
  expect(await who(`a:${webhook.port}`)).toBe("a");
});

test("a name that two Nodes claim is refused, and its open tunnel ends", async () => {
  const { socket } = await ask("a:10250");
  const closed = once(socket.resume(), "close");
  await claim("b", "A");
  await closed;
  for (const each of sockets) expect(await who("a:10250", each)).toMatch(/^409 2 Nodes claim the host name a \(a, b\)/);
  expect(await who("b:10250")).toBe("b");
});

test.each(["127.0.0.1", "localhost"])(
  "a node that claims a webhook's address %s does not get its calls",
  async (host) => {
    await claim("b", host, webhook.port);
    expect(await who(`${host}:${webhook.port}`)).toBe("webhook");
    await claim("a", host, webhook.port);
    expect(await who(`${host}:${webhook.port}`)).toBe("webhook");
  },
);

test("a cloud node is dialled at its InternalIP, and a failed dial says why", async () => {
  await cloud.cp.admin.create(node("1001"));
  await claim("1001", "1001");
  expect(await who(`1001:${webhook.port}`)).toBe("webhook");
  const unused = await freePort();
  expect(await who(`1001:${unused}`)).toBe(`502 the gateway cannot connect to 127.0.0.1:${unused} (ECONNREFUSED)`);
  await claim("a", "a", unused);
  expect(await who(`127.0.0.1:${unused}`)).toContain("put Hostname first");
  expect(await who("a")).toBe('403 "a" is not a host and a port');
});

test("a node has at most 32 tunnels, which leaves room for the others", async () => {
  await noTunnelIsOpen();
  const open = await Promise.all(Array.from({ length: 32 }, () => ask("b:10250")));
  expect(open.filter(({ status }) => status !== 200)).toEqual([]);
  expect(await who("b:10250")).toMatch(/^429 node b has 32 tunnels open/);
  expect([await who("a:10250"), await who(`127.0.0.1:${webhook.port}`)]).toEqual(["a", "webhook"]);
  open[0].socket.destroy();
  await until(async () => (await who("b:10250")) === "b");
  for (const { socket } of open) socket.destroy();
  await noTunnelIsOpen();
});

test("a kubelet that is down is named", async () => {
  kubelets[1].server.close();
  onTestFinished(async () => void (await kubelets[1].listen()));
  expect(await who("b:10250")).toMatch(/^502 node b: its hub cannot reach kubelet at .*ECONNREFUSED.*--kubelet-addr$/);
});

test("the port for replicas opens with neither a node's certificate nor another key", async () => {
  const { cert, key } = await cloud.cp.nodeTarget("b");
  const psk = { ciphers: "PSK", pskCallback: () => ({ psk: randomBytes(32), identity: "edgehub-egress-v1" }) };
  for (const options of [{ cert, key }, psk]) {
    const socket = connect({ host: "127.0.0.1", port: peerPorts[0], rejectUnauthorized: false, ...options });
    await expect(once(socket, "secureConnect")).rejects.toThrow();
  }
});

test("the hub marks its Node again if the annotation is removed", async () => {
  await cloud.cp.admin.patch(node("a"), { metadata: { annotations: { [TUNNEL_ANNOTATION]: null } } });
  await until(async () => (await cloud.cp.admin.get(node("a"))).metadata.annotations[TUNNEL_ANNOTATION] === "true");
  await untilSeen();
});

test("a node that is not connected is refused with the time, also by replicas that never saw it", async () => {
  const timeIn = (text: string) => Date.parse(/since (\S+) \(/.exec(text)?.[1] ?? "");
  const { socket } = await ask("b:10250");
  const closed = once(socket.resume(), "close");
  const before = Date.now();
  await sites[1].goOffline();
  await closed;
  for (const each of sockets) {
    const text = await who("b:10250", each);
    expect(text).toMatch(/^503 node b has not been connected to the gateway since \S+ \(\w+ ago\)$/);
    expect(timeIn(text)).toBeGreaterThan(before - 1000);
    expect(timeIn(text)).toBeLessThanOrEqual(Date.now());
  }

  await gateway.replicas[1].kill();
  expect(await who("b:10250")).toMatch(/ or earlier; it may be at a replica that cannot be asked \(.*ECONNREFUSED/);
  expect(await who("a:10250")).toBe("a");
  await gateway.replicas[1].start();
  await untilRouted(gateway, { tunnel: 2 });
  expect(await who("b:10250", sockets[1])).toMatch(/^503 .* or earlier; if its hub no longer uses the gateway/);

  await sites[1].goOnline();
  await until(async () => (await who("b:10250")) === "b", "the node to be reached again");
});

// It takes half a minute, so it runs only with EDGEHUB_FAULTS_LONG=1.
test.runIf(process.env.EDGEHUB_FAULTS_LONG)("tunnels that are dropped at any moment leave nothing open", async () => {
  const useAndDrop = async (turn: number) => {
    const { status, socket } = await ask("b:10250", sockets[turn % 2]);
    if (status === 200 && turn % 5 > 0) {
      socket.write(turn % 3 ? BULK : "bulk");
      if (turn % 5 > 1) await readAll(socket, 4 ** (turn % 9)).catch(() => {});
    }
    if (turn % 7 === 0) for (const each of kubelets[1].open) if (each.readyState === "open") each.resetAndDestroy();
    if (turn % 97 === 96) await sites[1].gatewayLink.cut().then(() => sites[1].gatewayLink.restore());
    socket.destroy();
  };
  for (let round = 0; round < ROUNDS; round++) {
    await until(
      async () => (await who("b:10250")) === "b",
      () => `the node to be reached:\n${sites[1].hub.logs.slice(-2000)}`,
      90_000,
    );
    await Promise.all(Array.from({ length: 20 }, (_, index) => useAndDrop(20 * round + index)));
  }
  await noTunnelIsOpen();
  await until(async () => (await gateway.metric("edgehub_gateway_egress_connections")) === 0);
  expect([sites[1].hub, ...gateway.replicas].map(({ running }) => running)).toEqual([true, true, true]);
  expect([sites[1].hub, ...gateway.replicas].map(({ logs }) => logs).join("")).not.toMatch(/"level":"error"|Warning/);
});

test("a tunnel works through an HTTPS proxy", async () => {
  const { cp } = cloud;
  const proxy = createHttpsServer(await cp.ca.issue({ commonName: "proxy", hosts: ["127.0.0.1"] }));
  const carried: Socket[] = [];
  proxy.on("connect", ({ url, socket }) => {
    const onward = createConnection(Number(url.split(":")[1]), "127.0.0.1");
    carried.push(onward);
    socket.write("HTTP/1.1 200 OK\r\n\r\n");
    pipeline(socket, onward, socket, () => {});
  });
  const port = await freePort();
  await once(proxy.listen(port, "127.0.0.1"), "listening");
  const config = parse(readFileSync(sites[1].kubeconfig, "utf8"));
  config.clusters[0].cluster["proxy-url"] = `https://127.0.0.1:${port}`;
  const kubeconfig = join(scratchDir("kubeconfig"), "proxied");
  writeFileSync(kubeconfig, JSON.stringify(config));
  onTestFinished(() => void proxy.close());
  await sites[1].hub.restart({ kubeconfig });
  await until(async () => (await who("b:10250")) === "b", "the node to be reached");
  const { socket } = await ask("b:10250");
  socket.write("bulk");
  expect((await readAll(socket)).equals(BULK)).toBe(true);
  expect(Math.max(...carried.map(({ bytesWritten }) => bytesWritten))).toBeGreaterThan(BULK.length);
});

test("a frozen replica does not hold up a node of another", async () => {
  gateway.replicas[1].freeze();
  onTestFinished(() => gateway.replicas[1].thaw());
  const failures = () => gateway.replicas[0].metric("edgehub_gateway_egress_peer_failures_total");
  const before = await failures();
  expect(await who("a:10250")).toBe("a");
  expect(await failures()).toBe(before);
});

test("a new process takes the socket over, and the old one's exit leaves it", async () => {
  const [old] = gateway.replicas;
  const args = [...old.args.slice(5), `--egress-peer-port=${await freePort()}`];
  const next = new GatewayReplica(args, await freePort(), await freePort(), {});
  onTestFinished(() => next.kill());
  await next.start();
  await until(() => next.logs.includes('"started"'));
  expect(await old.stop()).toBe(0);
  expect(await who(`127.0.0.1:${webhook.port}`)).toBe("webhook");
});

test("with --kubelet-addr=none the hub offers no tunnel, and unmarks its Node", async () => {
  const { hub, gatewayLink, kubeconfig } = sites[1];
  await hub.restart({ kubeconfig, args: [`--gateway-addr=127.0.0.1:${gatewayLink.port}`, "--kubelet-addr=none"] });
  await until(async () => !(await cloud.cp.admin.get(node("b"))).metadata.annotations?.[TUNNEL_ANNOTATION]);
  expect((await hub.status()).tunnel).toEqual({ state: "off", open: 0 });
});

test("bad egress settings stop the start with the cause and the fix", async () => {
  const file = join(scratchDir("egress"), "file");
  writeFileSync(file, "short\r\n");
  const [{ command, args }] = gateway.replicas;
  const ports = await Promise.all(
    ["port", "serve-port", "egress-peer-port"].map(async (name) => `--${name}=${await freePort()}`),
  );
  for (const [flag, message] of [
    [`--egress-socket=${file}`, "exists, and is not a socket; remove it"],
    [`--egress-socket=${file}.d/socket`, "a path in a folder that exists"],
    [`--egress-peer-key-file=${file}`, "has fewer than 32 characters; make one"],
    ["--egress-peer-key-file=", "--egress-peers needs a key"],
  ]) {
    const { code, stderr } = await run(command, [...args, ...ports, flag]);
    expect([code, stderr.trim().split("\n")]).toEqual([1, [expect.stringContaining(message)]]);
  }
});

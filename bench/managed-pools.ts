// What many managed pools of three Nodes cost the controller and the API server. No etcd of a pool and no hub runs:
// this process answers for the hubs and the kubelets.
// Usage: npm run bench -- managed-pools [POOLS]
import { Agent, request } from "node:https";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { Pkcs10CertificateRequestGenerator } from "@peculiar/x509";
import { type Json, node, startControlPlane, until } from "../test/lab/index.js";
import { POOL_LABEL, POOL_NAMESPACE, startPoolController } from "../test/lab/managed-pool.js";
import { cpuMs, figure, printMachine, printTable, refuse, residentMb } from "./parts/measure.js";

const pools = Number(process.argv[2] ?? 800);
if (!Number.isInteger(pools) || pools < 1 || pools > 5000) refuse("Give a number of pools from 1 to 5000.");
const IDLE_MS = 60_000;
const LIMIT_MS = 3_600_000;
const ALGORITHM = { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" };
const NODES = "/api/v1/nodes";
const PODS = `/api/v1/namespaces/${POOL_NAMESPACE}/pods`;
const CSRS = "/apis/certificates.k8s.io/v1/certificatesigningrequests";

const cp = await startControlPlane({ audit: true });
const { ca, cert, key } = cp.admin.target;
const agent = new Agent({ ca, cert, key, keepAlive: true, maxSockets: 8 });
const keys = await crypto.subtle.generateKey(ALGORITHM, true, ["sign", "verify"]);

function send(method: string, path: string, body: Json, asNode?: string): Promise<void> {
  const headers = {
    "content-type": method === "PATCH" ? "application/merge-patch+json" : "application/json",
    ...(asNode && { "impersonate-user": `system:node:${asNode}`, "impersonate-group": "system:nodes" }),
  };
  return new Promise((resolve, reject) => {
    request(cp.url + path, { method, agent, headers }, async (response) => {
      const answer = await text(response);
      if ((response.statusCode ?? 500) < 300) resolve();
      else reject(new Error(`${method} ${path}: ${answer}`));
    })
      .on("error", reject)
      .end(JSON.stringify(body));
  });
}

async function follow(path: string, onObject: (object: Json) => unknown): Promise<never> {
  for (;;) {
    const watch = await cp.admin.watch(`${path}?resourceVersion=0`);
    for (; !watch.ended; await sleep(50))
      for (const { type, object } of watch.events.splice(0))
        if (type === "ADDED" || type === "MODIFIED") onObject(object);
  }
}

interface Hub {
  assignment?: Json;
  confirmed?: string;
  requested: Set<string>;
  certified: Set<string>;
  acknowledged?: string;
  writing: Promise<void>;
}

const hubs = new Map<string, Hub>();

async function askFor(name: string, id: string): Promise<void> {
  const subject = [{ O: ["system:nodes"] }, { CN: [`system:node:${name}`] }];
  const csr = await Pkcs10CertificateRequestGenerator.create(
    { name: subject, keys, signingAlgorithm: ALGORITHM },
    crypto,
  );
  const metadata = { name: `${name}.${id}`, annotations: { "edgehub.io/pool-generation": id } };
  const spec = {
    request: btoa(csr.toString("pem")),
    signerName: "edgehub.io/pool",
    usages: ["digital signature", "client auth"],
  };
  await send("POST", CSRS, { metadata, spec }, name);
}

function answer(name: string): void {
  const hub = hubs.get(name) as Hub;
  if (!hub.assignment && !hub.confirmed) return;
  const ids: string[] = [hub.assignment?.current?.id, hub.assignment?.next?.id].filter(Boolean);
  for (const id of ids.filter((each) => !hub.requested.has(each))) {
    hub.requested.add(id);
    void askFor(name, id);
  }
  const certified = ids.filter((id) => hub.certified.has(id));
  const own = JSON.stringify({
    version: 1,
    using: hub.assignment?.current?.id ?? "",
    certified,
    confirmed: hub.confirmed,
  });
  if (own === hub.acknowledged) return;
  hub.acknowledged = own;
  const patch = { metadata: { annotations: { "edgehub.io/pool-acknowledged": own } } };
  hub.writing = hub.writing.then(() => send("PATCH", `${NODES}/${name}`, patch));
}

const namesOf = (pool: number) => [1, 2, 3].map((index) => `shop-${pool}-${index}`);
const allPools = Array.from({ length: pools }, (_, pool) => pool);
const label = (name: string, pool: string | null) =>
  send("PATCH", `${NODES}/${name}`, { metadata: { labels: { [POOL_LABEL]: pool } } });
const hasVoters = (name: string, voters: number): boolean => {
  const { current, next, previousEnded } = hubs.get(name)?.assignment ?? {};
  return current?.voters.length === voters && previousEnded && !next;
};

await Promise.all(
  allPools.flatMap(namesOf).map((name) => {
    hubs.set(name, { requested: new Set(), certified: new Set(), writing: Promise.resolve() });
    const addresses = [{ type: "InternalIP", address: `127.0.0.${name.at(-1)}` }];
    return send("POST", NODES, {
      ...node(name),
      status: { addresses, conditions: [{ type: "Ready", status: "True" }] },
    });
  }),
);
let controller = await startPoolController(cp);
const leads = () => until(() => controller.stderr.includes("became the leader"), "the controller to lead", LIMIT_MS);
await leads();

void follow(NODES, ({ metadata: { name, annotations = {} } }) => {
  const assignment = JSON.parse(annotations["edgehub.io/pool"] ?? "null");
  const hub = hubs.get(name) as Hub;
  Object.assign(hub, { assignment, confirmed: annotations["edgehub.io/pool-confirm"] ?? hub.confirmed });
  answer(name);
});
void follow(CSRS, ({ metadata, status }) => {
  const [name, id] = metadata.name.split(".");
  if (status.certificate && hubs.get(name)?.certified.add(id)) answer(name);
});
void follow(PODS, ({ metadata, status }) => {
  const ready = { status: { phase: "Running", conditions: [{ type: "Ready", status: "True" }] } };
  if (status.phase === "Pending" && !metadata.deletionTimestamp)
    void send("PATCH", `${PODS}/${metadata.name}/status`, ready);
});

/** The controller's requests so far, apart from its watches and its own Lease. */
const requests = (): Json[] =>
  cp
    .auditLog()
    .filter(
      ({ stage, user, verb, objectRef }) =>
        stage === "RequestReceived" &&
        user.username.endsWith(":edge-hub-controller") &&
        verb !== "watch" &&
        objectRef &&
        objectRef.resource !== "leases",
    );

const rows: string[][] = [];
async function measure(what: string, work: () => Promise<unknown>): Promise<void> {
  const [before, { pid }, cpu, start] = [requests().length, controller, cpuMs(controller.pid), performance.now()];
  await work();
  const seconds = (performance.now() - start) / 1000;
  const cpuSeconds = (cpuMs(controller.pid) - (pid === controller.pid ? cpu : 0)) / 1000;
  // The last writes of a change follow what the hubs see.
  for (let count = -1; count !== requests().length; await sleep(2_000)) count = requests().length;
  const made = requests().slice(before);
  const nodeWrites = made.filter(({ verb, objectRef }) => verb === "patch" && objectRef.resource === "nodes");
  rows.push([what, ...[seconds, cpuSeconds, made.length, nodeWrites.length, residentMb(controller.pid)].map(figure)]);
}

await measure("No pool yet", async () => {});
await measure(`${pools} pools form at once`, async () => {
  await Promise.all(allPools.flatMap((pool) => namesOf(pool).map((name) => label(name, `shop-${pool}`))));
  await until(() => [...hubs.keys()].every((name) => hasVoters(name, 3)), "the pools", LIMIT_MS);
});
await measure("A minute with no change", () => sleep(IDLE_MS));
await measure("A member is removed", async () => {
  const [first, second, third] = namesOf(0);
  await label(third, null);
  await until(() => hasVoters(first, 1) && hasVoters(second, 1), "the new generation", LIMIT_MS);
});
await measure("A restart, until it has checked each pool", async () => {
  const before = requests().length;
  await controller.stop();
  controller = await startPoolController(cp);
  const reads = (): Json[] =>
    requests()
      .slice(before)
      .filter(({ verb }) => verb === "get");
  await leads();
  while (reads().length < pools) await sleep(1_000);
});
printTable(
  `${pools} managed pools of three Nodes`,
  ["Step", "s", "CPU s", "Requests", "Writes to Nodes", "Resident MB"],
  rows,
);
printMachine();
process.exit(0);

import { setTimeout as sleep } from "node:timers/promises";
import { AUTONOMY, annotate, startController } from "../controller/rig.js";
import { poolFlags } from "../coordinator/pool.js";
import { HUB_RBAC } from "../filters/rig.js";
import {
  CLUSTER_DNS,
  type ControlPlane,
  type CsiDriver,
  deployCoreDns,
  deployKubeProxy,
  deployLeaderElected,
  deployProgram,
  deployPrometheus,
  deployTraefik,
  ingress,
  installCsiDriver,
  type LabNode,
  pod,
  type Registry,
  readyAt,
  SiteNetwork,
  service,
  startControlPlane,
  startNode,
  startRegistry,
  tool,
  until,
  waitUntilReported,
} from "../lab/index.js";

/** The name that customers ask for. */
export const SHOP_HOST = "shop.test";
export const REPLICAS = ["web-a", "web-b"];

/** Three nodes start some fifteen pods on one small machine. */
export const SHOP_LIMIT_MS = 180_000;

/** Each visit starts several processes, which would slow the nodes if it never paused. */
const VISIT_PAUSE_MS = 1000;

export interface ShopOptions {
  /** More flags for each hub. */
  hubArgs?: (node: LabNode) => string[];
}

export type Shop = Awaited<ReturnType<typeof assemble>>;

type Cleanup = () => unknown;

/** The reference shop, with a cloud of its own. Resolves once customers are served. Needs root. */
export async function startShop(options: ShopOptions = {}): Promise<Shop> {
  const cleanups: Cleanup[] = [];
  const stop = async () => {
    for (const cleanup of cleanups.splice(0).reverse()) await cleanup();
  };
  try {
    return await assemble(options, cleanups, stop);
  } catch (error) {
    await stop();
    throw error;
  }
}

async function assemble(options: ShopOptions, cleanups: Cleanup[], stop: () => Promise<void>) {
  const cp = await startControlPlane({ controllerManager: ["--node-monitor-grace-period=30s"] });
  cleanups.push(() => cp.stop());
  await cp.admin.applyFile(HUB_RBAC);
  const controller = await startController(cp);
  cleanups.push(() => controller.program.kill());
  const registry = await startRegistry();
  cleanups.push(() => registry.stop());
  const siteNetwork = await SiteNetwork.create();
  cleanups.push(() => siteNetwork.remove());

  const nodes: LabNode[] = [];
  for (const nodeName of ["shop-1", "shop-2", "shop-3"]) {
    const node = await startNode(cp, { nodeName, siteNetwork, kubeletConfig: CLUSTER_DNS, powerOn: false });
    cleanups.push(() => node.stop());
    nodes.push(node);
    node.hubService.args.push(
      ...poolFlags("shop", `http://${nodes[0].address}:2379`),
      ...(options.hubArgs?.(node) ?? []),
    );
    await registry.serve(node);
  }
  const everyNode = async (action: (node: LabNode) => unknown) => void (await Promise.all(nodes.map(action)));
  await everyNode(async (node) => {
    await node.powerOn();
    await node.waitUntilReady();
    await annotate(cp, node.nodeName, { [AUTONOMY]: "true" });
    // A pod that starts sooner is not steered to the hub.
    await until(async () => (await node.hub.status()).filters.podAddress, "the serving certificate", SHOP_LIMIT_MS);
  });

  // A customer's request crosses all three nodes.
  const [first, second, third] = nodes;
  await deployPoolEtcd(cp, first);
  for (const node of nodes) {
    await deployKubeProxy(cp, node);
    await cp.admin.create(pod(tillOn(node), { nodeName: node.nodeName }));
  }
  await deployCoreDns(cp, first, { aliases: { [SHOP_HOST]: "traefik.default" } });
  await deployLeaderElected(cp, first);
  const prometheus = await deployPrometheus(cp, second);
  await deployTraefik(cp, third);
  await deployApp(cp, registry, [
    [second, await installCsiDriver(cp, "local.lab", { topology: true })],
    [third, await installCsiDriver(cp, "attached.lab", { attachRequired: true })],
  ]);

  const shop = {
    cp,
    nodes,
    registry,
    prometheus,
    everyNode,
    stop,

    /** The customer's check, from the node's till: a name through DNS, then the ingress. Gives the page, or the error. */
    async visit(node: LabNode): Promise<string> {
      const { stdout, stderr } = await node.runInPod(tillOn(node), `timeout 5 wget -q -O - http://${SHOP_HOST}/`);
      return (stdout || stderr).trim();
    },

    /** Waits until every till gets an answer from each replica in turn, with no failure between. Returns the pages. */
    async waitUntilServing(timeoutMs = SHOP_LIMIT_MS): Promise<string[]> {
      let answer = "";
      const pagesOfAll = async () => {
        const pages = new Set<string>();
        for (const node of nodes.flatMap((each) => [each, each])) {
          const page = await shop.visit(node);
          answer = `${node.nodeName} last got "${page}", after [${[...pages]}]`;
          if (!REPLICAS.includes(page.split(" ")[0])) return false;
          pages.add(page);
        }
        return pages.size === REPLICAS.length && [...pages].sort();
      };
      const paced = async () =>
        (await pagesOfAll().catch(() => false as const)) || sleep(VISIT_PAUSE_MS, false as const);
      return until(paced, () => `customers to be served; ${answer}`, timeoutMs);
    },

    /** Sends customers until the returned function is called, which gives each different answer that they got. */
    keepVisiting(): () => Promise<string[]> {
      let isOpen = true;
      const answers = new Set<string>();
      const visits = everyNode(async (node) => {
        for (; isOpen; await sleep(VISIT_PAUSE_MS)) answers.add(await shop.visit(node).catch(String));
      });
      return async () => {
        isOpen = false;
        await visits;
        return [...answers].sort();
      };
    },

    /** The address of each running pod that has its own, by the pod's name. Asks the nodes. */
    async podAddresses(): Promise<Record<string, string>> {
      const addresses: Record<string, string> = {};
      for (const node of nodes) {
        for (const { pod, namespace } of node.containers()) {
          const [, address] =
            /inet ([\d.]+)/.exec((await node.runInPod(pod, "ip -4 addr show eth0", namespace)).stdout) ?? [];
          if (address !== node.address) addresses[pod] = address;
        }
      }
      return addresses;
    },

    /** The ends of each node's logs, for a failure. */
    logs: () => nodes.map(logsOf).join("\n"),

    /** Cuts every link, and the registry. The site network stays. */
    async goOffline(): Promise<void> {
      await registry.cut();
      await everyNode((node) => node.link.cut());
      await everyNode((node) => node.hubService.running && node.hub.waitForLink("offline", SHOP_LIMIT_MS));
    },

    async goOnline(): Promise<void> {
      await registry.restore();
      await everyNode((node) => node.link.restore());
      await everyNode((node) => node.hub.waitForLink("online", SHOP_LIMIT_MS));
    },
  };
  try {
    await everyNode((node) => waitUntilReported(cp, node));
    await shop.waitUntilServing();
  } catch (cause) {
    throw new Error(`The shop did not open.\n${shop.logs()}`, { cause });
  }
  return shop;
}

const tillOn = ({ nodeName }: LabNode) => `till-${nodeName}`;

function logsOf(node: LabNode): string {
  const end = (title: string, text: string, lines: number) =>
    [`--- ${node.nodeName}: ${title}`, ...text.trim().split("\n").slice(-lines)].map((line) => line.slice(0, 500));
  return [
    ...end("kubelet", node.kubelet.logs.match(/^E(?!.*failed to patch status).*/gm)?.join("\n") ?? "", 10),
    ...end("hub", node.hubService.logs, 10),
    ...node.containers().flatMap(({ pod, namespace }) => end(pod, node.podOutput(pod, namespace), 4)),
  ].join("\n");
}

/** As the chart runs it, but without TLS. */
async function deployPoolEtcd(cp: ControlPlane, node: LabNode): Promise<void> {
  await deployProgram(cp, node, {
    app: "pool-etcd",
    program: await tool("etcd"),
    args: [
      "--data-dir=/data/etcd",
      "--listen-client-urls=http://0.0.0.0:2379",
      "--advertise-client-urls=http://127.0.0.1:2379",
    ],
    container: { volumeMounts: [{ name: "data", mountPath: "/data" }] },
    spec: { hostNetwork: true, volumes: [{ name: "data", emptyDir: {} }] },
  });
}

/** A replica serves its name and a random word, which it writes to its volume once. */
const WEB_SERVER = `
[ -e /data/index.html ] || echo "$HOSTNAME $(cat /proc/sys/kernel/random/uuid)" > /data/index.html
echo "shop_open 1" > /data/metrics
trap exit TERM
httpd -f -p 9100 -h /data &
httpd -f -p 8080 -h /data &
wait`;

/** Two replicas of a private image, each with a volume of its node's driver. */
async function deployApp(cp: ControlPlane, registry: Registry, places: [LabNode, CsiDriver][]): Promise<void> {
  const image = registry.push("web:1");
  const labels = { app: "web" };
  const ports = [
    { name: "http", port: 80, targetPort: "http" },
    { name: "metrics", port: 9100, targetPort: "metrics" },
  ];
  await cp.admin.create(registry.pullSecret("registry"));
  await cp.admin.create(service("web", { spec: { selector: labels, ports } }));
  await cp.admin.create(ingress(SHOP_HOST, "web"));
  for (const [index, [node, driver]] of places.entries()) {
    await driver.runOn(node);
    const volume = await driver.claim(REPLICAS[index], node);
    const container = {
      image,
      ports: [
        { name: "http", containerPort: 8080 },
        { name: "metrics", containerPort: 9100 },
      ],
      readinessProbe: readyAt("/", 8080),
      ...volume.container,
    };
    const spec = { imagePullSecrets: [{ name: "registry" }], ...volume.spec };
    await cp.admin.create(
      pod(REPLICAS[index], { nodeName: node.nodeName, labels, script: WEB_SERVER, container, spec }),
    );
  }
}

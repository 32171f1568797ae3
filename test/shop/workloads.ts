/** What runs in the reference shop. Each part that customers need is on two nodes, so any one may die. */
import {
  type ControlPlane,
  type CsiDriver,
  deployCoreDns,
  deployKubeProxy,
  deployLeaderElected,
  deployPrometheus,
  deployTraefik,
  ingress,
  installCsiDriver,
  type LabNode,
  pod,
  type Registry,
  readyAt,
  service,
} from "../lab/index.js";

/** The name that customers ask for. */
export const SHOP_HOST = "shop.test";
export const REPLICAS = ["web-a", "web-b"];
export const DNS_PODS = ["coredns-shop-1", "coredns-shop-2"];
export const INGRESS_PODS = ["traefik-shop-1", "traefik-shop-3"];

export const tillOn = ({ nodeName }: LabNode) => `till-${nodeName}`;
export const operatorOn = ({ nodeName }: LabNode) => `operator-${nodeName}`;

export async function deployWorkloads(cp: ControlPlane, nodes: LabNode[], registry: Registry) {
  const [first, second, third] = nodes;
  for (const node of nodes) {
    await deployKubeProxy(cp, node);
    await cp.admin.create(pod(tillOn(node), { nodeName: node.nodeName }));
    await deployLeaderElected(cp, node, { name: operatorOn(node) });
  }
  for (const [index, node] of [first, second].entries())
    await deployCoreDns(cp, node, { name: DNS_PODS[index], aliases: { [SHOP_HOST]: "traefik.default" } });
  for (const [index, node] of [first, third].entries()) await deployTraefik(cp, node, { name: INGRESS_PODS[index] });
  const prometheus = await deployPrometheus(cp, second);
  await deployApp(cp, registry, [
    [second, await installCsiDriver(cp, "local.lab", { topology: true })],
    [third, await installCsiDriver(cp, "attached.lab", { attachRequired: true })],
  ]);
  return { prometheus };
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

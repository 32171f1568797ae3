import { type ControlPlane, type LabNode, type NodeOptions, pod, startNode, until } from "../lab/index.js";

/** A node behind NAT that is switched off. One link carries its ways to the API server and to the gateway. */
export async function natNode(cp: ControlPlane, options: NodeOptions): Promise<LabNode> {
  return startNode(cp, { ...options, nat: true, powerOn: false });
}

/** Boots the node with a hub that uses this gateway or replica. */
export async function bootThrough(gateway: { port: number }, node: LabNode): Promise<void> {
  const way = await node.link.alsoTo(gateway.port);
  node.hubService.args.push(`--gateway-addr=${node.link.host}:${way.port}`);
  await node.powerOn();
  await node.waitUntilReady();
}

/** A pod with its node's name, which it prints and serves on port 8080. */
export async function runNamePod(cp: ControlPlane, { nodeName, podOutput }: LabNode): Promise<void> {
  const script = `mkdir /tmp/www; echo ${nodeName} > /tmp/www/name; httpd -p 8080 -h /tmp/www; echo on ${nodeName}; exec sleep 86400`;
  const created = await cp.admin.create(pod(nodeName, { nodeName, script }));
  await until(async () => (await cp.admin.get(created)).status.phase === "Running", "the pod to run", 120_000);
  await until(() => podOutput(nodeName).includes(`on ${nodeName}`));
}

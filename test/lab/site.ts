import type { Client } from "./client.js";
import type { ControlPlane } from "./control-plane.js";
import { type Hub, type HubOptions, startHub } from "./hub.js";
import { type Link, startLink } from "./link.js";
import { type Meta, node } from "./objects.js";
import { type GatewayMode, gatewayModeOfRun, type SiteGateway, startSiteGateway } from "./site-gateway.js";

export interface SiteOptions extends Partial<Omit<HubOptions, "kubeconfig">>, Omit<Meta, "namespace"> {
  /** A gateway of its own. By default `EDGEHUB_LAB_GATEWAY` decides. */
  gateway?: { mode: GatewayMode; replicas?: number };
}

export interface Site {
  nodeName: string;
  link: Link;
  hub: Hub;
  /** The node's own kubeconfig, which leads through the link. */
  kubeconfig: string;
  /** The node's identity, straight to the API server. */
  direct: Client;
  gateway?: SiteGateway;
  /** Runs `work`. If the site has a gateway, this proves that the hub used nothing else for it. */
  byPreferredWay<Result>(work: () => Promise<Result>): Promise<Result>;
  /** Cuts the link and waits until the hub has noticed. */
  goOffline(): Promise<void>;
  /** Restores the link and waits until the hub has noticed. */
  goOnline(): Promise<void>;
  stop(): Promise<void>;
}

let sitesStarted = 0;

/** A Node object, a link of its own, and a hub that is online. There is no kubelet. */
export async function startSite(cp: ControlPlane, options: SiteOptions = {}): Promise<Site> {
  const nodeName = options.nodeName ?? `edge-${++sitesStarted}`;
  await cp.admin.apply(node(nodeName, options));
  const link = await startLink(cp.port);
  const { args = [], gateway: wanted = gatewayOfRun(args) } = options;
  const gateway = wanted && (await startSiteGateway(cp, link, wanted));
  const kubeconfig = await cp.nodeKubeconfig(nodeName, gateway?.directUrl ?? link.url);
  const hub = await startHub({ ...options, args: gateway ? [gateway.hubFlag, ...args] : args, kubeconfig, nodeName });
  await hub.waitForLink("online");
  return {
    nodeName,
    link,
    hub,
    kubeconfig,
    direct: await cp.nodeClient(nodeName),
    gateway,
    byPreferredWay: (work) => (gateway ? gateway.alone(hub, work) : work()),
    async goOffline() {
      await link.cut();
      await hub.waitForLink("offline");
    },
    async goOnline() {
      await link.restore();
      await hub.waitForLink("online");
    },
    async stop() {
      await hub.kill();
      await link.stop();
      await gateway?.stop();
    },
  };
}

/** A hub that already has a gateway keeps it. */
function gatewayOfRun(args: string[]): SiteOptions["gateway"] {
  const mode = gatewayModeOfRun();
  return mode && !args.some((arg) => arg.startsWith("--gateway-addr")) ? { mode } : undefined;
}

import { Listeners } from "../base/listeners.js";
import type { Identify } from "../proxy/pipeline.js";
import type { coreFlags } from "./core-flags.js";
import type { Settings } from "./flags.js";
import type { Hub } from "./hub.js";
import type { Runtime } from "./runtime.js";
import { type Access, accessByKubeconfig } from "./wire-cloud.js";
import type { OpenPort } from "./wire-proxy.js";

export const certificateFlags = {};

type CertificateSettings = Settings<typeof coreFlags & typeof certificateFlags>;

export interface PodPort {
  /** Where pods reach the hub. Nothing while that port does not serve, so that no pod is steered to it. */
  address(): { ip: string; port: number } | undefined;
  /** The serving certificate and its key, in PEM. */
  certificate(): { cert: string; key: string } | undefined;
  readonly changed: Listeners;
}

/** The node's own way to the cloud. */
export function nodeAccess(runtime: Runtime, settings: CertificateSettings): Promise<Access> {
  return accessByKubeconfig(runtime, settings.kubeconfig, settings["server-addr"]);
}

export async function wirePodPort(
  _hub: Hub,
  _settings: CertificateSettings,
  _openPort: OpenPort,
  _identify: Identify,
): Promise<PodPort> {
  return { address: () => undefined, certificate: () => undefined, changed: new Listeners() };
}

import { InputError } from "../base/errors.js";
import type { Listeners } from "../base/listeners.js";
import { HeldPair } from "../identity/certificates/key-pair.js";
import { ServingFiles } from "../identity/certificates/serving-files.js";
import { defaultPodAddress } from "../identity/pod-network/addresses.js";
import { PodInterface } from "../identity/pod-network/interface.js";
import { TlsPort } from "../identity/pod-network/tls-port.js";
import type { Identify } from "../proxy/pipeline.js";
import type { CertificateSettings } from "./certificate-flags.js";
import type { Hub } from "./hub.js";
import type { Runtime } from "./runtime.js";
import { type Access, accessByKubeconfig } from "./wire-cloud.js";
import type { OpenPort } from "./wire-proxy.js";

export { certificateFlags } from "./certificate-flags.js";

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
  hub: Hub,
  settings: CertificateSettings,
  openPort: OpenPort,
  identify: Identify,
): Promise<PodPort> {
  const { runtime } = hub;
  const port = settings["proxy-secure-port"];
  const podIp = settings["dummy-if-ip"] || defaultPodAddress(settings["bind-address"]);
  const flags = { hostFlag: "--bind-proxy-address", portFlag: "--proxy-secure-port" };
  const tlsPort = new TlsPort({
    host: settings["bind-proxy-address"],
    port,
    serving: (await servingByFiles(runtime, settings)) ?? new HeldPair(),
    renewalCure: "put a new certificate in --tls-cert-file; the hub takes it up without a restart",
    podInterface: settings["enable-dummy-if"] ? new PodInterface(settings["dummy-if-name"], podIp) : undefined,
    listen: (server, host) => openPort(server, { host, port, ...flags }, identify),
  });
  await tlsPort.open();
  runtime.start("pod port", async (signal) => {
    await tlsPort.run(runtime.problems, signal);
    await tlsPort.removeInterface();
  });
  return tlsPort;
}

async function servingByFiles(runtime: Runtime, settings: CertificateSettings): Promise<HeldPair | undefined> {
  const [certFile, keyFile] = [settings["tls-cert-file"], settings["tls-private-key-file"]];
  if (!certFile && !keyFile) return undefined;
  if (!certFile || !keyFile)
    throw new InputError("--tls-cert-file and --tls-private-key-file go together", "give both, or neither");
  const files = new ServingFiles(certFile, keyFile);
  await files.read();
  runtime.start("serving certificate", (signal) => files.run(runtime.problems, signal));
  return files.held;
}

import { InputError } from "../base/errors.js";
import type { Listeners } from "../base/listeners.js";
import { nodeAsker } from "../cache/asker.js";
import { Subscription } from "../cache/subscription.js";
import { ClusterAddresses } from "../identity/certificates/cluster-addresses.js";
import type { Issuance } from "../identity/certificates/issuance.js";
import { retiredIssuerCheck } from "../identity/certificates/issuer-check.js";
import { Keeper } from "../identity/certificates/keeper.js";
import { expiryOf, type HeldPair, validityOf } from "../identity/certificates/key-pair.js";
import { PairFile } from "../identity/certificates/pair-file.js";
import { ServingCertificate } from "../identity/certificates/serving-certificate.js";
import { ServingFiles } from "../identity/certificates/serving-files.js";
import { defaultPodAddress, reachableAt } from "../identity/pod-network/addresses.js";
import { PodInterface } from "../identity/pod-network/interface.js";
import { TlsPort } from "../identity/pod-network/tls-port.js";
import { queryForName } from "../kube/query.js";
import type { Identify } from "../proxy/pipeline.js";
import type { CertificateSettings } from "./certificate-flags.js";
import type { Hub } from "./hub.js";
import { identityOf, layoutOf, wireClientCertificate } from "./wire-node-access.js";
import type { OpenPort } from "./wire-proxy.js";

export { certificateFlags } from "./certificate-flags.js";
export { nodeAccess } from "./wire-node-access.js";

export interface PodPort {
  /** Where pods reach the hub. Nothing while that port does not serve, so that no pod is steered to it. */
  address(): { ip: string; port: number } | undefined;
  /** The serving certificate and its key, in PEM. */
  certificate(): { cert: string; key: string } | undefined;
  readonly changed: Listeners;
}

interface Serving {
  held: HeldPair;
  renewalCure: string;
  issuance?: Issuance;
}

/** The pods' port, and the upkeep of both of the hub's certificates. */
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
  const serving = (await servingByFiles(hub, settings)) ?? (await servingByRequest(hub, settings, podIp));
  describeCertificates(hub, wireClientCertificate(hub, settings), serving);
  const tlsPort = new TlsPort({
    host: settings["bind-proxy-address"],
    port,
    serving: serving.held,
    renewalCure: serving.renewalCure,
    hasRetiredIssuer: retiredIssuerCheck(() => hub.access.credentials.current(), serving.issuance !== undefined),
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

async function servingByFiles({ runtime }: Hub, settings: CertificateSettings): Promise<Serving | undefined> {
  const [certFile, keyFile] = [settings["tls-cert-file"], settings["tls-private-key-file"]];
  if (!certFile && !keyFile) return undefined;
  if (!certFile || !keyFile)
    throw new InputError("--tls-cert-file and --tls-private-key-file go together", "give both, or neither");
  const files = new ServingFiles(certFile, keyFile);
  await files.read();
  runtime.start("serving certificate", (signal) => files.run(runtime.problems, signal));
  return { held: files.held, renewalCure: `put a new one in ${certFile}; the hub takes it up without a restart` };
}

async function servingByRequest(hub: Hub, settings: CertificateSettings, podIp: string): Promise<Serving> {
  const { runtime, cloud, nodeName } = hub;
  const file = new PairFile(layoutOf(settings).serving, () => identityOf(hub).bundle());
  await file.read();
  let node: Subscription | undefined;
  if (settings["node-ip"].length === 0) {
    // The very view that kubelet watches, so it costs the link nothing more.
    const query = queryForName({ group: "", version: "v1", resource: "nodes" }, "", nodeName);
    const subscription = new Subscription(hub.cache, nodeAsker("edgehub"), query, "protobuf");
    runtime.start("node addresses", (signal) => subscription.run(signal));
    node = subscription;
  }
  const own = [podIp, "127.0.0.1", reachableAt(settings["bind-proxy-address"]), ...settings["node-ip"]];
  const addresses = new ClusterAddresses(cloud, own, node);
  const certificate = new ServingCertificate(cloud, file, nodeName, addresses);
  const keeper = new Keeper(certificate, runtime.problems);
  runtime.start("service address", (signal) => addresses.run(signal));
  runtime.start("serving certificate", (signal) => keeper.run(signal));
  const renewalCure = "the hub asks for a new one while it is online; see that its request is approved";
  return { held: file.held, renewalCure, issuance: certificate.issuance };
}

function describeCertificates({ status, metrics, access }: Hub, client: Issuance, serving: Serving): void {
  const both = (): [string, string | undefined, Issuance | undefined][] => [
    ["client", access.credentials.current().cert, client],
    ["serving", serving.held.current()?.cert, serving.issuance],
  ];
  const describe = (cert: string | undefined, issuance: Issuance | undefined): object => {
    const renews = cert && issuance?.file.held.current()?.cert === cert;
    return {
      expires: cert ? expiryOf(cert) : null,
      renews: renews ? new Date(issuance.file.renewAt).toISOString() : null,
      pendingRequest: issuance?.pendingName ?? null,
    };
  };
  status.set("certificates", () =>
    Object.fromEntries(both().map(([kind, cert, issuance]) => [kind, describe(cert, issuance)])),
  );
  metrics.gauge(
    "edgehub_certificate_expiry_timestamp_seconds",
    "When the certificate in use expires.",
    () => both().flatMap(([kind, cert]) => (cert ? [[{ kind }, validityOf(cert).to / 1000]] : [])),
    ["kind"],
  );
}

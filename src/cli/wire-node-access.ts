import { join, resolve } from "node:path";
import { InputError } from "../base/errors.js";
import { Listeners } from "../base/listeners.js";
import { type Problem, Problems } from "../base/problems.js";
import { pause } from "../base/time.js";
import { CloudClient } from "../cloud/cloud.js";
import { type Cloud, type CloudRequest, LinkError } from "../cloud/contract.js";
import type { Kubeconfig } from "../cloud/kubeconfig.js";
import { ATTEMPT_MS, TICK_MS } from "../cloud/timings.js";
import {
  BootstrapTokens,
  isBootstrapToken,
  loadBootstrapFile,
  TOKEN_FORM,
} from "../identity/certificates/bootstrap-tokens.js";
import { CaUpdater } from "../identity/certificates/ca-updater.js";
import { ClientCertificate } from "../identity/certificates/client-certificate.js";
import type { Visit } from "../identity/certificates/discovery.js";
import type { Issuance } from "../identity/certificates/issuance.js";
import { type JoinedRoute, readJoinedRoute } from "../identity/certificates/joined-kubeconfig.js";
import { Keeper } from "../identity/certificates/keeper.js";
import { CredentialFiles, NodeIdentity } from "../identity/certificates/node-identity.js";
import { receiveToken } from "../identity/certificates/token-route.js";
import { clientWish } from "../identity/certificates/wish.js";
import type { CertificateSettings } from "./certificate-flags.js";
import type { Hub } from "./hub.js";
import type { Runtime } from "./runtime.js";
import { USER_AGENT } from "./version.js";
import { type Access, accessByKubeconfig } from "./wire-cloud.js";

/** YurtHub's layout, so that either program can take over the other's folder. */
export function layoutOf(settings: Pick<CertificateSettings, "root-dir">) {
  const root = resolve(settings["root-dir"]);
  return {
    postedToken: join(root, "bootstrap-hub.conf"),
    kubeconfig: join(root, "yurthub.conf"),
    ca: join(root, "pki", "ca.crt"),
    client: join(root, "pki", "yurthub-current.pem"),
    serving: join(root, "pki", "yurthub-server-current.pem"),
  };
}

/** The node's own way to the cloud. It reads files only, so it works offline. */
export async function nodeAccess(runtime: Runtime, settings: CertificateSettings): Promise<Access> {
  if (settings["join-token"] && !isBootstrapToken(settings["join-token"]))
    throw new InputError("--join-token is not a bootstrap token", TOKEN_FORM);
  const layout = layoutOf(settings);
  const own = new CredentialFiles(layout.ca, layout.client);
  if (settings.kubeconfig) {
    const access = await accessByKubeconfig(runtime, settings.kubeconfig, settings["server-addr"]);
    const credentials = new NodeIdentity(own, { kubeconfig: access.credentials });
    await credentials.read();
    return { ...access, credentials };
  }
  const reusesKubelets = settings["bootstrap-mode"] === "kubeletcertificate";
  const kubelet = new CredentialFiles(settings["kubelet-ca-file"], settings["kubelet-cert-file"]);
  const credentials = new NodeIdentity(own, reusesKubelets ? { kubelet } : undefined);
  await credentials.read();
  const file = await bootstrapFileOf(settings, own.ca !== undefined);
  const route = file ?? (await readJoinedRoute(layout.kubeconfig));
  const servers = serversOf(settings, route);
  const pinned = settings["discovery-token-ca-cert-hash"].length > 0;
  const canTrust = pinned || settings["discovery-token-unsafe-skip-ca-verification"] || own.ca || file?.credentials.ca;
  if (!reusesKubelets && !canTrust) {
    throw new InputError(
      "there is no --kubeconfig, and no --discovery-token-ca-cert-hash to join with",
      "give a kubeconfig, or the hash that `kubeadm token create --print-join-command` prints",
    );
  }
  return { servers, credentials, tlsServerName: route?.tlsServerName, proxyUrl: route?.proxyUrl };
}

/** Operators delete the file once the node has joined, so only a first start insists on it. */
async function bootstrapFileOf(settings: CertificateSettings, hasJoined: boolean): Promise<Kubeconfig | undefined> {
  if (!settings["bootstrap-file"]) return undefined;
  try {
    return await loadBootstrapFile(settings["bootstrap-file"]);
  } catch (error) {
    if (hasJoined) return undefined;
    throw error;
  }
}

function serversOf(settings: CertificateSettings, file: JoinedRoute | undefined): URL[] {
  const servers = settings["server-addr"].length > 0 || !file ? settings["server-addr"] : [file.server];
  if (servers.length === 0) {
    throw new InputError(
      "--kubeconfig and --server-addr are both missing",
      "name a file with credentials, such as /etc/kubernetes/kubelet.conf, or the API server to join",
    );
  }
  const plain = servers.find((server) => server.protocol !== "https:");
  if (plain) throw new InputError(`${plain.origin} has no TLS, so no certificate can be used`, "give an https address");
  return servers;
}

export function identityOf({ access }: Hub): NodeIdentity {
  if (!(access.credentials instanceof NodeIdentity)) throw new TypeError("the hub's access must come from nodeAccess");
  return access.credentials;
}

/** Joins, renews, follows the cluster's CA, and takes tokens at `/v1/token`. */
export function wireClientCertificate(hub: Hub, settings: CertificateSettings): Issuance {
  const { runtime, access, cloud } = hub;
  const identity = identityOf(hub);
  const layout = layoutOf(settings);
  const route = { ...access, server: new URL(String(access.servers[0])) };
  const tokens = new BootstrapTokens({
    postedFile: layout.postedToken,
    file: settings["bootstrap-file"],
    flag: settings["join-token"],
    server: route.server.href,
  });
  for (const method of ["POST", "PUT"])
    hub.routes.set(`${method} /v1/token`, (message) => receiveToken(tokens, message));

  let shown: Problem | undefined;
  const certificate = new ClientCertificate({
    cloud,
    visit: visitOf(hub),
    identity,
    tokens,
    wish: clientWish(hub.nodeName, settings["hub-cert-organizations"]),
    pins: settings["discovery-token-ca-cert-hash"],
    trustsToken: settings["discovery-token-unsafe-skip-ca-verification"],
    kubeconfig: { path: layout.kubeconfig, route },
    report(problem) {
      runtime.problems.replace(shown?.code, problem);
      shown = problem;
    },
  });
  const keeper = new Keeper(certificate, runtime.problems);
  runtime.start("client certificate", (signal) => keeper.run(signal));
  const updater = new CaUpdater(cloud, identity, visitOf(hub), runtime.log);
  runtime.start("cluster CA", (signal) => updater.run(signal));
  return certificate.issuance;
}

/** Waits while the server is silent, as a slow link's first answer comes after the link's first verdict. */
async function outwaitStall(cloud: Cloud, signal: AbortSignal | undefined): Promise<void> {
  // The wait ends before the request's own limit of a minute, so that the error names the link.
  for (let waitedMs = 0; waitedMs < 0.75 * ATTEMPT_MS && !signal?.aborted; waitedMs += TICK_MS) {
    const { link } = cloud;
    if (link.state === "offline" ? link.cause !== "stalled" : link.state !== "connecting") return;
    await pause(TICK_MS, signal);
  }
}

/** A visit's troubles reach its caller as errors, and say nothing about the node's own link. */
function visitOf({ access, metrics }: Hub): Visit {
  const log = { debug() {}, info() {}, warn() {}, error() {} };
  // The first stall is reported at once. Later visits allow for a slow link.
  let hasStalled = false;
  return async (credentials, work) => {
    const cloud = new CloudClient({
      ...access,
      credentials: { current: () => credentials, changed: new Listeners() },
      balance: "priority",
      env: process.env,
      userAgent: USER_AGENT,
      log,
      problems: new Problems(log),
      onTraffic: (account, direction, bytes) => metrics.countTraffic(account, direction, bytes),
    });
    const over = new AbortController();
    const running = cloud.run(over.signal);
    const request = async (request: CloudRequest) => {
      if (hasStalled) await outwaitStall(cloud, request.signal);
      return cloud.request(request);
    };
    try {
      return await work({ request });
    } catch (error) {
      hasStalled ||= error instanceof LinkError && error.failure === "stalled";
      throw error;
    } finally {
      over.abort();
      await running;
    }
  };
}

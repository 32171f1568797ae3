/** Finds the cluster's CA as `kubeadm join` does, with no secret sent. */
import { createHash, createHmac, timingSafeEqual, X509Certificate } from "node:crypto";
import { type Cloud, type Credentials, certificatesIn, currentSections, LinkError, textOf } from "../cloud/index.js";
import { Api, ApiRefusal } from "./api.js";
import { idOf, NEW_TOKEN_HINT } from "./bootstrap-tokens.js";
import { splitBundle } from "./ca-bundle.js";
import { Setback } from "./certificate-manager.js";

/** Runs `work` on connections of its own, made with these credentials, and closes them. */
export type Visit = <Result>(
  credentials: Credentials,
  work: (cloud: Pick<Cloud, "request">) => Promise<Result>,
) => Promise<Result>;

const CLUSTER_INFO = "/api/v1/namespaces/kube-public/configmaps/cluster-info";

/** Those of the bundle that a hash names. With no hash, all. */
export function pinnedIn(bundle: string, pins: string[]): string {
  if (pins.length === 0) return bundle;
  const pinned = splitBundle(bundle).filter((cert) => pins.includes(hashOf(cert)));
  return pinned.join("");
}

export function hashMismatch(bundle: string, whose: string): Setback {
  return new Setback({
    code: "ca-hash-mismatch",
    message: `wrong CA hash: the CA of ${whose} has ${splitBundle(bundle).map(hashOf).join(", ")}, which --discovery-token-ca-cert-hash does not name`,
    hint: "check the hash and --server-addr against `kubeadm token create --print-join-command` on the control plane",
  });
}

export async function discoverCa(visit: Visit, token: string, pins: string[], signal: AbortSignal): Promise<string> {
  const offered = await visit({ insecureSkipTlsVerify: true }, (cloud) => readClusterInfo(cloud, signal));
  const pinned = pinnedIn(caIn(offered), pins);
  if (!pinned) throw hashMismatch(caIn(offered), "the server");
  checkSignature(offered, token);
  // Anyone who knows the token can sign a bundle with their own CA beside the real one, so only the pinned is trusted.
  return visit({ ca: pinned }, (cloud) => publishedCa(cloud, signal));
}

/** The CA bundle in cluster-info. It is as trustworthy as the connection. */
export async function publishedCa(cloud: Pick<Cloud, "request">, signal: AbortSignal): Promise<string> {
  return caIn(await readClusterInfo(cloud, signal));
}

/** Whether `ca` verifies the API server. It sends no secret, and rejects if no server can be reached. */
export async function verifiesServer(visit: Visit, ca: string, signal: AbortSignal): Promise<boolean> {
  try {
    await visit({ ca }, (cloud) => new Api(cloud, "version", signal).get("/version"));
  } catch (error) {
    if (error instanceof LinkError && error.failure === "tls") return false;
    const hasAnswered = error instanceof ApiRefusal || (error instanceof LinkError && error.failure === "unauthorized");
    if (!hasAnswered) throw error;
  }
  return true;
}

type ClusterInfo = Record<string, unknown>;

async function readClusterInfo(cloud: Pick<Cloud, "request">, signal: AbortSignal): Promise<ClusterInfo> {
  try {
    return (await new Api(cloud, "configmaps", signal).get<{ data?: ClusterInfo }>(CLUSTER_INFO)).data ?? {};
  } catch (error) {
    const refused = error instanceof LinkError && error.failure === "unauthorized";
    throw refused || error instanceof ApiRefusal ? noClusterInfo(error.message) : error;
  }
}

function noClusterInfo(reason: string): Setback {
  return new Setback({
    code: "cluster-info-unavailable",
    message: `cannot learn the CA from the ConfigMap kube-public/cluster-info: ${reason}`,
    hint: "publish it and apply deploy/bootstrap-rbac.yaml, or give a --bootstrap-file that holds the CA",
  });
}

function caIn({ kubeconfig }: ClusterInfo): string {
  const origin = "cluster-info";
  try {
    const { cluster } = currentSections(String(kubeconfig), origin);
    const data = textOf(cluster, "certificate-authority-data", origin) ?? "";
    return certificatesIn({ text: Buffer.from(data, "base64").toString(), origin });
  } catch {
    throw noClusterInfo("it holds no kubeconfig with certificate-authority-data");
  }
}

/** The cluster signs for each live token, with a detached JWS whose key is the token's secret. */
function checkSignature(info: ClusterInfo, token: string): void {
  const [, secret = ""] = token.split(".");
  const jws = info[`jws-kubeconfig-${idOf(token)}`];
  if (typeof jws !== "string")
    throw tokenRejected(token, "has expired or is unknown: the cluster does not sign for it");
  const [header, , signature = ""] = jws.split(".");
  const payload = Buffer.from(String(info.kubeconfig)).toString("base64url");
  const expected = createHmac("sha256", secret).update(`${header}.${payload}`).digest();
  const given = Buffer.from(signature, "base64url");
  if (given.length !== expected.length || !timingSafeEqual(given, expected))
    throw tokenRejected(token, "has the wrong secret: the cluster's signature does not match it");
}

export function tokenRejected(token: string, why: string): Setback {
  const message = `the bootstrap token ${idOf(token)} ${why}`;
  return new Setback({ code: "bootstrap-token-rejected", message, hint: NEW_TOKEN_HINT });
}

function hashOf(cert: string): string {
  const publicKey = new X509Certificate(cert).publicKey.export({ type: "spki", format: "der" });
  return `sha256:${createHash("sha256").update(publicKey).digest("hex")}`;
}

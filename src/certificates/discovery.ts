/** Discovers the cluster's CA as `kubeadm join` does, without sending a secret. */
import { createHash, createHmac, timingSafeEqual, X509Certificate } from "node:crypto";
import { type Cloud, certificatesIn, currentSections, LinkError, textOf } from "../cloud/index.js";
import { ApiClient, ApiStatusError } from "./api-client.js";
import { NEW_TOKEN_HINT, tokenIdOf } from "./bootstrap-tokens.js";
import { splitBundle } from "./ca-bundle.js";
import { ProblemError } from "./certificate-manager.js";
import type { WithLink } from "./temporary-link.js";

const CLUSTER_INFO = "/api/v1/namespaces/kube-public/configmaps/cluster-info";

/** Returns the certificates of the bundle whose hash is in `pins`, or all of them if there are no pins. */
export function pinnedIn(bundle: string, pins: string[]): string {
  if (pins.length === 0) return bundle;
  const pinned = splitBundle(bundle).filter((cert) => pins.includes(hashOf(cert)));
  return pinned.join("");
}

export function hashMismatch(bundle: string, source: string): ProblemError {
  return new ProblemError({
    code: "ca-hash-mismatch",
    message: `wrong CA hash: the CA of ${source} has ${splitBundle(bundle).map(hashOf).join(", ")}, which --discovery-token-ca-cert-hash does not name`,
    hint: "check the hash and --server-addr against `kubeadm token create --print-join-command` on the control plane",
  });
}

export async function discoverCa(
  withLink: WithLink,
  token: string,
  pins: string[],
  signal: AbortSignal,
): Promise<string> {
  const offered = await withLink({ insecureSkipTlsVerify: true }, (cloud) => readClusterInfo(cloud, signal));
  const pinned = pinnedIn(caIn(offered), pins);
  if (!pinned) throw hashMismatch(caIn(offered), "the server");
  checkSignature(offered, token);
  // Anyone who knows the token can sign a bundle that has their own CA beside the real one. So the bundle is read
  // again, on a connection that trusts only the pinned CA.
  return withLink({ ca: pinned }, (cloud) => publishedCa(cloud, signal));
}

/** Reads the CA bundle in cluster-info. The result is only as trustworthy as the connection. */
export async function publishedCa(cloud: Pick<Cloud, "request">, signal: AbortSignal): Promise<string> {
  return caIn(await readClusterInfo(cloud, signal));
}

/** Whether `ca` verifies the API server. It sends no secret, and rejects if no server can be reached. */
export async function verifiesServer(withLink: WithLink, ca: string, signal: AbortSignal): Promise<boolean> {
  try {
    await withLink({ ca }, (cloud) => new ApiClient(cloud, "version", signal).get("/version"));
  } catch (error) {
    if (error instanceof LinkError && error.failure === "tls") return false;
    const hasResponded =
      error instanceof ApiStatusError || (error instanceof LinkError && error.failure === "unauthorized");
    if (!hasResponded) throw error;
  }
  return true;
}

type ClusterInfo = Record<string, unknown>;

async function readClusterInfo(cloud: Pick<Cloud, "request">, signal: AbortSignal): Promise<ClusterInfo> {
  try {
    return (await new ApiClient(cloud, "configmaps", signal).get<{ data?: ClusterInfo }>(CLUSTER_INFO)).data ?? {};
  } catch (error) {
    const refused = error instanceof LinkError && error.failure === "unauthorized";
    throw refused || error instanceof ApiStatusError ? noClusterInfo(error.message) : error;
  }
}

function noClusterInfo(reason: string): ProblemError {
  return new ProblemError({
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

/** The cluster signs cluster-info for each valid token, with a detached JWS whose key is the token's secret. */
function checkSignature(info: ClusterInfo, token: string): void {
  const [, secret = ""] = token.split(".");
  const jws = info[`jws-kubeconfig-${tokenIdOf(token)}`];
  if (typeof jws !== "string")
    throw tokenRejected(token, "has expired or is unknown: the cluster does not sign for it");
  const [header, , signature = ""] = jws.split(".");
  const payload = Buffer.from(String(info.kubeconfig)).toString("base64url");
  const expected = createHmac("sha256", secret).update(`${header}.${payload}`).digest();
  const given = Buffer.from(signature, "base64url");
  if (given.length !== expected.length || !timingSafeEqual(given, expected))
    throw tokenRejected(token, "has the wrong secret: the cluster's signature does not match it");
}

export function tokenRejected(token: string, reason: string): ProblemError {
  const message = `the bootstrap token ${tokenIdOf(token)} ${reason}`;
  return new ProblemError({ code: "bootstrap-token-rejected", message, hint: NEW_TOKEN_HINT });
}

function hashOf(cert: string): string {
  const publicKey = new X509Certificate(cert).publicKey.export({ type: "spki", format: "der" });
  return `sha256:${createHash("sha256").update(publicKey).digest("hex")}`;
}

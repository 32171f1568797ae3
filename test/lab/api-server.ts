import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Admin } from "./admin.js";
import type { Json } from "./client.js";
import { Daemon } from "./daemon.js";
import type { CertificateAuthority, Credential } from "./pki.js";
import { freePort } from "./ports.js";
import { scratchDir } from "./scratch.js";
import { tool } from "./tools.js";

export const SERVICE_RANGE = "10.96.0.0/16";
export const KUBERNETES_SERVICE_IP = "10.96.0.1";

const SERVER_NAMES = ["127.0.0.1", "localhost", KUBERNETES_SERVICE_IP, "kubernetes", "kubernetes.default.svc"];
const AUDIT_POLICY = { apiVersion: "audit.k8s.io/v1", kind: "Policy", rules: [{ level: "Metadata" }] };

export interface ApiServerSetup {
  etcdUrl: string;
  ca: CertificateAuthority;
  admin: Credential;
  tokenKeyFile: string;
  audit: boolean;
  args: string[];
  egressSocket?: string;
}

export class ApiServer extends Daemon {
  readonly url: string;
  readonly port: number;

  constructor(
    command: string,
    args: string[],
    readonly admin: Admin,
    readonly auditFile: string,
  ) {
    // The default namespace and the kubernetes Service are made just after the server is ready.
    const paths = ["/readyz", "/api/v1/namespaces/default/services/kubernetes"];
    super(command, args, async () => {
      for (const path of paths) await admin.get(path);
      return true;
    });
    this.url = admin.url;
    this.port = Number(new URL(admin.url).port);
  }

  /** The audit events so far. A request has one for each stage; "RequestReceived" comes exactly once. */
  auditLog(): Json[] {
    const lines = readFileSync(this.auditFile, "utf8").split("\n");
    return lines.slice(0, -1).map((line) => JSON.parse(line));
  }
}

export async function startApiServer({
  etcdUrl,
  ca,
  admin,
  tokenKeyFile,
  audit,
  args,
  egressSocket,
}: ApiServerSetup): Promise<ApiServer> {
  const dir = scratchDir("apiserver");
  const port = await freePort();
  const serving = await ca.issue({ commonName: "kube-apiserver", hosts: SERVER_NAMES });
  const auditFile = join(dir, "audit.log");
  const policyFile = join(dir, "audit-policy.json");
  writeFileSync(policyFile, JSON.stringify(AUDIT_POLICY));
  const flags = [
    `--etcd-servers=${etcdUrl}`,
    `--secure-port=${port}`,
    "--bind-address=127.0.0.1",
    "--advertise-address=127.0.0.1",
    "--endpoint-reconciler-type=none",
    `--cert-dir=${dir}`,
    `--tls-cert-file=${serving.certFile}`,
    `--tls-private-key-file=${serving.keyFile}`,
    `--client-ca-file=${ca.certFile}`,
    "--service-account-issuer=https://kubernetes.default.svc",
    `--service-account-key-file=${tokenKeyFile}`,
    `--service-account-signing-key-file=${tokenKeyFile}`,
    `--service-cluster-ip-range=${SERVICE_RANGE}`,
    "--authorization-mode=Node,RBAC",
    "--enable-admission-plugins=NodeRestriction",
    "--enable-bootstrap-token-auth",
    "--allow-privileged",
    `--kubelet-client-certificate=${admin.certFile}`,
    `--kubelet-client-key=${admin.keyFile}`,
    `--kubelet-preferred-address-types=${egressSocket ? "Hostname," : ""}InternalIP`,
    ...(egressSocket ? [`--egress-selector-config-file=${writeEgressConfig(dir, egressSocket)}`] : []),
    ...(audit ? [`--audit-policy-file=${policyFile}`, `--audit-log-path=${auditFile}`] : []),
    ...args,
  ];
  const client = new Admin({ url: `https://127.0.0.1:${port}`, ca: ca.cert, cert: admin.cert, key: admin.key });
  const server = new ApiServer(await tool("kube-apiserver"), flags, client, auditFile);
  await server.start();
  return server;
}

function writeEgressConfig(dir: string, udsName: string): string {
  const file = join(dir, "egress.json");
  const connection = { proxyProtocol: "HTTPConnect", transport: { uds: { udsName } } };
  const kind = { apiVersion: "apiserver.k8s.io/v1beta1", kind: "EgressSelectorConfiguration" };
  writeFileSync(file, JSON.stringify({ ...kind, egressSelections: [{ name: "cluster", connection }] }));
  return file;
}

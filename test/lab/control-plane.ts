import { generateKeyPairSync } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { type ApiServer, startApiServer } from "./api-server.js";
import { Client, type Json } from "./client.js";
import { Daemon } from "./daemon.js";
import { startEtcd } from "./etcd.js";
import { type Target, writeKubeconfig } from "./kubeconfig.js";
import { serviceAccount } from "./objects.js";
import { type CertificateAuthority, createCa } from "./pki.js";
import { freePort } from "./ports.js";
import { removeDir, scratchDir } from "./scratch.js";
import { tool } from "./tools.js";
import { until } from "./until.js";

export interface ControlPlaneOptions {
  /** By default a new root. */
  ca?: CertificateAuthority;
  apiServerArgs?: string[];
  /** The API server reaches kubelets, by host name, and webhooks through the proxy on this socket. */
  egressSocket?: string;
  /** Record every request, for `auditLog()`. */
  audit?: boolean;
  /** Run kube-controller-manager, with these extra flags if a list. Pods then get a token mounted, as usual. */
  controllerManager?: boolean | string[];
  scheduler?: boolean | string[];
}

export type ControlPlane = Awaited<ReturnType<typeof startControlPlane>>;

/** Real etcd and kube-apiserver on loopback, with Node and RBAC authorisation. */
export async function startControlPlane(options: ControlPlaneOptions = {}) {
  const ca = options.ca ?? (await createCa());
  const etcd = await startEtcd();
  const setup = {
    etcdUrl: etcd.url,
    ca,
    admin: await ca.issue({ commonName: "lab-admin", groups: ["system:masters"] }),
    tokenKeyFile: writeTokenKey(),
    audit: options.audit ?? false,
    egressSocket: options.egressSocket,
    args: [
      // These wait for work that only the controller manager does.
      ...(options.controllerManager ? [] : ["--disable-admission-plugins=ServiceAccount,TaintNodesByCondition"]),
      ...(options.apiServerArgs ?? []),
    ],
  };
  const apiServer = await startApiServer(setup);
  const apiServers = [apiServer];
  const { admin, url, port } = apiServer;
  const kubeconfig = writeKubeconfig(admin.target);

  async function startComponent(name: "kube-controller-manager" | "kube-scheduler", args: string[]) {
    const serving = await ca.issue({ commonName: name, hosts: ["127.0.0.1"] });
    const healthPort = await freePort();
    const health = new Client({ url: `https://127.0.0.1:${healthPort}`, ca: ca.cert });
    const flags = [
      `--kubeconfig=${kubeconfig}`,
      "--leader-elect=false",
      "--bind-address=127.0.0.1",
      `--secure-port=${healthPort}`,
      `--tls-cert-file=${serving.certFile}`,
      `--tls-private-key-file=${serving.keyFile}`,
      ...args,
    ];
    const daemon = new Daemon(
      await tool(name),
      flags,
      async () => (await health.request("GET", "/healthz")).status === 200,
    );
    await daemon.start();
    return daemon;
  }

  let controllerManager: Daemon | undefined;
  if (options.controllerManager) {
    controllerManager = await startComponent("kube-controller-manager", [
      `--root-ca-file=${ca.certFile}`,
      `--service-account-private-key-file=${setup.tokenKeyFile}`,
      `--cluster-signing-cert-file=${ca.certFile}`,
      `--cluster-signing-key-file=${ca.keyFile}`,
      `--flex-volume-plugin-dir=${scratchDir("flex-volume")}`,
      "--controllers=*,bootstrapsigner",
      ...extraFlags(options.controllerManager),
    ]);
    await until(() => admin.get(serviceAccount("default")), "the default service account", 60_000);
  }
  const scheduler = options.scheduler
    ? await startComponent("kube-scheduler", extraFlags(options.scheduler))
    : undefined;

  async function nodeTarget(name: string, serverUrl = url, lifetimeMs?: number): Promise<Target> {
    const { cert, key } = await ca.issue({ commonName: `system:node:${name}`, groups: ["system:nodes"], lifetimeMs });
    return { url: serverUrl, ca: ca.cert, cert, key };
  }

  async function whileApiServersAreDown(change: () => Promise<void>): Promise<void> {
    const running = apiServers.filter((server) => server.running);
    await Promise.all(running.map((server) => server.kill()));
    await change();
    await Promise.all(running.map((server) => server.start()));
  }

  return {
    url,
    port,
    ca,
    admin,
    /** The administrator's kubeconfig file. */
    kubeconfig,
    etcd,
    apiServer,
    controllerManager,
    scheduler,
    nodeTarget,
    auditLog: () => apiServer.auditLog(),
    restartApiServer: () => apiServer.restart(),

    /** Writes a kubeconfig with the node's own certificate, and returns its path. */
    nodeKubeconfig: async (name: string, serverUrl = url) => writeKubeconfig(await nodeTarget(name, serverUrl)),

    /** A direct client with the node's rights: what a hub's answers are compared with. */
    nodeClient: async (name: string) => new Client(await nodeTarget(name)),

    /** Makes the account if it is missing. `spec` is the TokenRequest's. */
    async serviceAccountToken(namespace: string, name: string, spec: Json = {}): Promise<string> {
      const account = await admin.apply(serviceAccount(name, { namespace }));
      return (await admin.create(`${await admin.pathOf(account)}/token`, { spec })).status.token;
    },

    /** Another API server on the same etcd. */
    async addApiServer(egressSocket = setup.egressSocket): Promise<ApiServer> {
      const server = await startApiServer({ ...setup, egressSocket });
      apiServers.push(server);
      return server;
    },

    /** Makes a watch from any earlier resourceVersion get 410. The API servers restart, to forget their own history. */
    compactHistory: () => whileApiServersAreDown(() => etcd.compact()),

    /** A backup of the cluster, for `restore`. */
    snapshot: async () => etcd.snapshot(),
    restore: (snapshot: string) => whileApiServersAreDown(() => etcd.restore(snapshot)),

    async stop(): Promise<void> {
      await Promise.all([scheduler, controllerManager, ...apiServers, etcd].map((daemon) => daemon?.kill()));
      removeDir(etcd.dataDir);
    },
  };
}

function extraFlags(option: true | string[]): string[] {
  return option === true ? [] : option;
}

function writeTokenKey(): string {
  const file = join(scratchDir("token-key"), "key.pem");
  const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
  writeFileSync(file, privateKey.export({ type: "pkcs1", format: "pem" }));
  return file;
}

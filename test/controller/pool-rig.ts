import { KeyObject } from "node:crypto";
import { dirname } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Pkcs10CertificateRequestGenerator } from "@peculiar/x509";
import type { TestContext } from "vitest";
import type { EtcdKubelet } from "../lab/etcd-kubelet.js";
import { Client, type ControlPlane, type Json, mustRun, scratchDir, tool, until } from "../lab/index.js";
import { LiveList } from "../lab/live-list.js";
import { assignmentOf, POOL_NAMESPACE, startPoolNode } from "../lab/managed-pool.js";

export const CSRS = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
const ALGORITHM = { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" };

export interface PoolCredential {
  cert: string;
  key: string;
  ca: string;
}

/** Creates a CSR as `client`, and returns its path and its key. */
export async function requestCertificate(client: Client, node: string, generation: string) {
  const keys = await crypto.subtle.generateKey(ALGORITHM, true, ["sign", "verify"]);
  const name = [{ O: ["system:nodes"] }, { CN: [`system:node:${node}`] }];
  const request = await Pkcs10CertificateRequestGenerator.create({ name, keys, signingAlgorithm: ALGORITHM }, crypto);
  const { json } = await client.request("POST", CSRS, {
    body: {
      metadata: { generateName: `${node}-`, annotations: { "edgehub.io/pool-generation": generation } },
      spec: {
        request: btoa(request.toString("pem")),
        signerName: "edgehub.io/pool",
        usages: ["digital signature", "client auth"],
      },
    },
  });
  const key = KeyObject.from(keys.privateKey).export({ type: "pkcs8", format: "pem" }).toString();
  return { path: `${CSRS}/${json.metadata.name}`, key };
}

/** Speaks a hub's side of the protocol and nothing else, so that a test can have many and make one fall silent. */
export class ScriptedHub {
  readonly credentials = new Map<string, PoolCredential>();
  ownEtcd = false;
  readonly #pending = new Map<string, { path: string; key: string }>();
  #loop: Promise<void> | undefined;
  #isOn = false;

  constructor(readonly kubelet: Pick<EtcdKubelet, "name" | "client">) {}

  start(): void {
    this.#isOn = true;
    this.#loop ??= (async () => {
      const node = new LiveList(this.kubelet.client, "/api/v1/nodes", `metadata.name=${this.kubelet.name}`);
      for (; this.#isOn; await sleep(200))
        await node
          .read()
          .then(([own]) => this.#step(own))
          .catch(() => {});
      node.close();
    })();
  }

  async stop(): Promise<void> {
    this.#isOn = false;
    await this.#loop;
    this.#loop = undefined;
  }

  async #step(node: Json): Promise<void> {
    const { name, client } = this.kubelet;
    const { annotations = {} } = node.metadata;
    const { current, next } = JSON.parse(annotations["edgehub.io/pool"] ?? "{}");
    const ids: string[] = this.ownEtcd ? [] : [current?.id, next?.id].filter(Boolean);
    for (const id of ids) if (!this.credentials.has(id)) await this.#fetch(id);
    const certified = ids.filter((id) => this.credentials.has(id));
    const using = certified.includes(current?.id) ? current.id : "";
    const text = JSON.stringify({
      version: 1,
      using,
      certified,
      confirmed: annotations["edgehub.io/pool-confirm"],
      ownEtcd: this.ownEtcd,
    });
    if (Object.keys(annotations).length === 0 || text === annotations["edgehub.io/pool-acknowledged"]) return;
    await client.request("PATCH", `/api/v1/nodes/${name}`, {
      body: { metadata: { annotations: { "edgehub.io/pool-acknowledged": text } } },
      headers: { "content-type": "application/merge-patch+json" },
    });
  }

  async #fetch(id: string): Promise<void> {
    const { name, client } = this.kubelet;
    const pending = this.#pending.get(id) ?? (await requestCertificate(client, name, id));
    this.#pending.set(id, pending);
    const { certificate } = (await client.request("GET", pending.path)).json.status;
    if (!certificate) return;
    const [cert, ca] = atob(certificate).split(/(?=-----BEGIN)/);
    this.credentials.set(id, { cert, ca, key: pending.key });
  }
}

/** A call to etcd's JSON gateway, on a new connection. */
export async function callEtcd(
  address: string,
  port: number,
  credential: Partial<PoolCredential>,
  path: string,
  body?: Json,
) {
  const client = new Client({ url: `https://${address}:${port}`, ...credential });
  const answer = await client.request(body ? "POST" : "GET", path, { body });
  if (answer.status !== 200) throw new Error(`etcd answered ${answer.status}: ${answer.text}`);
  return answer.json;
}

/** Waits until a write through each voter succeeds. */
export async function writeThroughVoters(hub: ScriptedHub, { id, voters, port }: Json): Promise<void> {
  const credential = await until(() => hub.credentials.get(id), "a certificate");
  for (const { address } of voters)
    await until(
      () => callEtcd(address, port, credential, "/v3/kv/put", { key: btoa("k"), value: btoa(id) }),
      "a write",
    );
}

export async function objectsOf(cp: ControlPlane, resource: "pods" | "secrets", pool: string): Promise<Json[]> {
  return (await cp.admin.get(`/api/v1/namespaces/${POOL_NAMESPACE}/${resource}?labelSelector=edge-hub/pool=${pool}`))
    .items;
}

export interface Member {
  name: string;
  kubelet: EtcdKubelet;
  hub: ScriptedHub;
  /** The machine stops, and the cloud notices. */
  powerOff(): Promise<void>;
  powerOn(): Promise<void>;
}

/** Nodes with scripted hubs, which end with the test. */
export function startMembers(cp: ControlPlane, { onTestFinished }: TestContext, ...names: string[]): Promise<Member[]> {
  return Promise.all(
    names.map(async (name) => {
      const kubelet = await startPoolNode(cp, name);
      const hub = new ScriptedHub(kubelet);
      hub.start();
      const powerOff = async () => {
        await Promise.all([hub.stop(), kubelet.stop()]);
        await kubelet.reportNode(false).catch(() => {});
      };
      onTestFinished(powerOff);
      return { name, kubelet, hub, powerOff, powerOn: () => kubelet.start().then(() => hub.start()) };
    }),
  );
}

export async function untilProblem(cp: ControlPlane, node: string, code: string, words = ""): Promise<Json> {
  let problems: Json[] = [];
  const find = async () => {
    ({ problems } = await assignmentOf(cp, node));
    return problems.find((problem) => problem.code === code && problem.message.includes(words));
  };
  return until(find, () => `${code} among ${JSON.stringify(problems)}`, 60_000);
}

export async function untilNoProblem(cp: ControlPlane, node: string): Promise<void> {
  await until(async () => (await assignmentOf(cp, node)).problems.length === 0, `no problem on ${node}`, 60_000);
}

/** Runs the last command of a hint as an operator would. */
export async function followHint(cp: ControlPlane, hint: string): Promise<void> {
  const command = hint.split("`").at(-2) as string;
  const PATH = `${dirname(await tool("kubectl"))}:${process.env.PATH}`;
  await mustRun("sh", ["-c", command], { env: { PATH, KUBECONFIG: cp.kubeconfig, HOME: scratchDir("home") } });
}

export const voterNames = ({ voters }: Json): string[] => voters.map(({ node }) => node);

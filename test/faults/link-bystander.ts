import { randomBytes } from "node:crypto";
import { expect } from "vitest";
import { AS_KUBELET, leaseOf, names, podsOf } from "../hub/kubelet-requests.js";
import { type Answer, type Client, type ControlPlane, pod, type Site, type Watch } from "../lab/index.js";

/** Kubelet's own, for its Lease and its Node. An answer that comes later is no answer. */
const TIMEOUT = { timeoutMs: 10_000 };
/** With this much noise each, their list takes a slow link seconds, even compressed. */
const PODS = { count: 8, noiseBytes: 2_000 };

/** Makes kubelet's requests through a fault, and objects to an answer that is late, wrong or missing. */
export class Bystander {
  /** How many answers came with each status and source, such as "200 cache". */
  readonly outcomes: Record<string, number> = {};
  readonly #client: Client;
  readonly #pods: string[] = [];
  #watch: Watch;
  #marks = 0;

  private constructor(
    private readonly cp: ControlPlane,
    private readonly site: Site,
  ) {
    this.#client = site.hub.withHeaders(AS_KUBELET);
  }

  static async start(cp: ControlPlane, site: Site): Promise<Bystander> {
    const bystander = new Bystander(cp, site);
    const { nodeName } = site;
    for (let index = 0; index < PODS.count; index++) {
      const annotations = { noise: randomBytes(PODS.noiseBytes).toString("base64") };
      bystander.#pods.push(
        (await cp.admin.create(pod(`${nodeName}-${index}`, { nodeName, annotations }))).metadata.name,
      );
    }
    const metadata = { name: nodeName, namespace: "kube-node-lease" };
    await cp.admin.create({ apiVersion: "coordination.k8s.io/v1", kind: "Lease", metadata, spec: {} });
    await bystander.work();
    bystander.#watch = await bystander.#client.watch(`${podsOf(nodeName)}&timeoutSeconds=86400`);
    return bystander;
  }

  /** One round of reads and a heartbeat. Only a cloud that sheds load may refuse any of them. */
  async work(): Promise<void> {
    const { nodeName } = this.site;
    const list = async (query: string) => {
      const answer = await this.#ask("GET", `${podsOf(nodeName)}&timeout=10s${query}`);
      if (answer) expect(names(answer)).toEqual(this.#pods);
    };
    const heartbeat = async () => {
      const path = `${leaseOf(nodeName)}?timeout=10s`;
      const lease = (await this.#ask("GET", path))?.json;
      const spec = { renewTime: new Date().toISOString().replace("Z", "000Z") };
      // A write gets the cloud's own 500. One that lost its answer makes the next one conflict.
      if (lease) await this.#ask("PUT", path, { ...lease, spec }, [409, 500]);
    };
    await Promise.all([
      list(""),
      list("&resourceVersion=0"),
      this.#ask("GET", `/api/v1/nodes/${nodeName}?timeout=10s`),
      heartbeat(),
    ]);
  }

  /** The watch from before the first fault must still be open, and deliver a new change. */
  async expectRecovery(): Promise<void> {
    const mark = String(++this.#marks);
    const patch = {
      body: { metadata: { labels: { mark } } },
      headers: { "content-type": "application/merge-patch+json" },
    };
    const path = `/api/v1/namespaces/default/pods/${this.#pods[0]}`;
    expect((await this.cp.admin.request("PATCH", path, patch)).status).toBe(200);
    await this.#watch.waitFor(({ object }) => object.metadata?.labels?.mark === mark, 60_000);
    const comingsAndGoings = this.#watch.changes.filter((change) => !change.startsWith("MODIFIED"));
    expect(comingsAndGoings.sort()).toEqual(this.#pods.map((name) => `ADDED ${name}`));
  }

  async #ask(method: string, path: string, body?: unknown, excused: number[] = []): Promise<Answer | undefined> {
    const answer = await this.#client.request(method, path, { ...TIMEOUT, body });
    const outcome = `${answer.status} ${answer.headers["x-edgehub-source"]}`;
    this.outcomes[outcome] = (this.outcomes[outcome] ?? 0) + 1;
    if (outcome === "429 cloud") expect(answer.headers["retry-after"], path).toMatch(/^\d+$/);
    else if (!excused.includes(answer.status)) expect(answer.status, `${method} ${path}: ${answer.text}`).toBe(200);
    return answer.status === 200 ? answer : undefined;
  }
}

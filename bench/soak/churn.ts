import { randomBytes } from "node:crypto";
import { AS_KUBELET, event, tokenRequest } from "../../test/hub/kubelet-requests.js";
import { type Admin, type Client, configMap, endpointSlice, pod, type Site, type Watch } from "../../test/lab/index.js";

const PODS = 20;
const SLICES = 100;
/** A minute's changes to it overflow the kernel's buffers before a reader that never reads. */
const BULKY_BYTES = 96 * 1024;
/** How many events a mirror remembers. */
const WINDOW_EVENTS = 1_000;
const STATUS_PATCH = { "content-type": "application/strategic-merge-patch+json" };

/** A cluster that stays the same size while all in it is replaced, and kubelet's part in that. */
export class Churn {
  changes = 0;
  readonly #kubelet: Client;
  readonly #running: { name: string; watch: Watch | undefined }[] = [];
  #steps = 0;

  constructor(
    private readonly admin: Admin,
    private readonly site: Site,
  ) {
    this.#kubelet = site.hub.withHeaders(AS_KUBELET);
  }

  /** Fills the windows of past events, which at the soak's own pace would still be growing at its end. */
  async fillWindows(): Promise<void> {
    const { admin, site } = this;
    for (let index = 0; index < WINDOW_EVENTS; index++) {
      const annotations = { index: String(index) };
      await Promise.all([
        admin.apply(endpointSlice(`app-${index % SLICES}`, "app", [{ addresses: [`10.2.0.${index % 251}`] }])),
        admin.apply(pod("resident", { nodeName: site.nodeName, annotations })),
      ]);
      this.changes += 2;
    }
  }

  async step(): Promise<void> {
    const step = ++this.#steps;
    const endpoints = [{ addresses: [`10.1.${(step >> 8) & 255}.${step & 255}`] }];
    await this.admin.apply(endpointSlice(`app-${step % SLICES}`, "app", endpoints));
    await this.admin.apply(configMap("bulky", { noise: randomBytes(BULKY_BYTES / 2).toString("hex") }));
    this.changes += 2;
    if (step % 5 === 0) await this.#replacePod(`job-${step}`);
  }

  /** Pod and ConfigMap have names that never come again, as under a CronJob or a hashed ConfigMap. */
  async #replacePod(name: string): Promise<void> {
    const { admin, site } = this;
    await admin.create(configMap(name, { setting: name }));
    const made = await admin.create(pod(name, { nodeName: site.nodeName, configMaps: [name] }));
    const base = "/api/v1/namespaces/default";
    const mounted = `${base}/configmaps?fieldSelector=metadata.name%3D${name}&resourceVersion=0`;
    // An outage fails these, and kubelet goes on.
    const asKubelet = async () => {
      const body = { status: { phase: "Running" } };
      await this.#kubelet.request("GET", `${base}/pods/${name}`);
      await this.#kubelet.request("POST", `${base}/serviceaccounts/default/token`, { body: tokenRequest(made) });
      await this.#kubelet.request("PATCH", `${base}/pods/${name}/status`, { body, headers: STATUS_PATCH });
      await this.#kubelet.request("POST", `${base}/events`, { body: event(site.nodeName, "Started") });
      return this.#kubelet.watch(mounted);
    };
    this.#running.push({ name, watch: await asKubelet() });
    this.changes += 2;
    for (const old of this.#running.splice(0, this.#running.length - PODS)) {
      await admin.delete(pod(old.name));
      old.watch?.close();
      await admin.delete(configMap(old.name));
      this.changes += 2;
    }
  }
}

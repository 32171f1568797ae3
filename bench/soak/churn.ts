import { randomBytes } from "node:crypto";
import { AS_KUBELET, event, tokenRequest } from "../../test/hub/kubelet-requests.js";
import { type Admin, type Client, configMap, endpointSlice, pod, type Site, type Watch } from "../../test/lab/index.js";

const PODS = 20;
const SLICES = 100;
/** A minute's changes to a ConfigMap of this size fill the socket buffers of a client that never reads. */
const BULKY_BYTES = 96 * 1024;
/** How many events a mirror remembers. */
const WINDOW_EVENTS = 1_000;
/** A pod is added, gets a status, and is deleted. */
const EVENTS_OF_A_POD = 3;
const STATUS_PATCH = { "content-type": "application/strategic-merge-patch+json" };

/** Keeps replacing a cluster's objects without changing their number, and sends kubelet's requests for them. */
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

  /**
   * Fills the windows of past events, which at the soak's own pace would still be growing at its end. The events are
   * of the kind that will follow, or a window would grow as larger ones took their place.
   */
  async fillWindows(): Promise<void> {
    for (let index = 0; index < WINDOW_EVENTS; index++) {
      await this.#changeSlice(index);
      if (index % EVENTS_OF_A_POD === 0) await this.#replacePod(`early-${index}`);
    }
  }

  async step(): Promise<void> {
    const step = ++this.#steps;
    await this.#changeSlice(WINDOW_EVENTS + step);
    await this.admin.apply(configMap("bulky", { noise: randomBytes(BULKY_BYTES / 2).toString("hex") }));
    this.changes++;
    if (step % 5 === 0) await this.#replacePod(`job-${step}`);
  }

  async #changeSlice(turn: number): Promise<void> {
    const endpoints = [{ addresses: [`10.1.${(turn >> 8) & 255}.${turn & 255}`] }];
    await this.admin.apply(endpointSlice(`app-${turn % SLICES}`, "app", endpoints));
    this.changes++;
  }

  /** The names are never reused, as with a CronJob or a hashed ConfigMap. */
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

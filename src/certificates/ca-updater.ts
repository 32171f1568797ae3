import { Backoff, type Log, messageOf, replaceFile, sleepUntil } from "../base/index.js";
import { type Cloud, certificatesIn } from "../cloud/index.js";
import { Api, ApiRefusal } from "./api.js";
import { newestStartIn, splitBundle } from "./ca-bundle.js";
import { publishedCa, type Visit, verifiesServer } from "./discovery.js";
import type { NodeIdentity } from "./node-identity.js";

/** The controller manager publishes the bundle that pods trust in every namespace. */
const ROOT_CA = "/api/v1/namespaces/kube-public/configmaps?fieldSelector=metadata.name%3Dkube-root-ca.crt";
/** Each new watch costs the link a list of one object. */
const WATCH_SECONDS = 6 * 3_600;
/** A refusal lasts until someone acts. The link's return cuts the wait short. */
const RETRY_MS = { first: 2_000, max: 3_600_000 };
/** A watch that lasted this long ended for an ordinary reason. */
const HEALTHY_WATCH_MS = 60_000;

interface ConfigMap {
  data?: Record<string, string>;
}

/** Keeps a joined hub's copy of the cluster's CA current. It believes only a server that the present copy verifies. */
export class CaUpdater {
  private lastPublished: string[] = [];

  constructor(
    private readonly cloud: Cloud,
    private readonly identity: NodeIdentity,
    private readonly visit: Visit,
    private readonly log: Log,
  ) {}

  async run(signal: AbortSignal): Promise<void> {
    const { cloud, identity } = this;
    const backoff = new Backoff(RETRY_MS.first, RETRY_MS.max);
    while (!signal.aborted) {
      const began = performance.now();
      const isDue = identity.reliesOnOwn && identity.own.current().cert && cloud.link.state !== "offline";
      if (isDue) {
        await this.follow(signal).catch((error) =>
          this.log.debug({ cause: messageOf(error) }, "cannot follow the cluster's CA"),
        );
      }
      if (!isDue || performance.now() - began >= HEALTHY_WATCH_MS) backoff.reset();
      await sleepUntil(isDue ? backoff.nextMs() : RETRY_MS.max, [cloud.linkChanged, identity.changed], signal);
    }
  }

  private async follow(signal: AbortSignal): Promise<void> {
    const api = new Api(this.cloud, "configmaps", signal);
    const list = await api
      .get<{ metadata: { resourceVersion: string }; items: ConfigMap[] }>(ROOT_CA)
      .catch((error) => (error instanceof ApiRefusal && error.status === 403 ? undefined : Promise.reject(error)));
    const [found] = list?.items ?? [];
    if (!list || !found) return this.addFromClusterInfo(signal);
    await this.adopt(found, signal);
    const path = `${ROOT_CA}&watch=true&resourceVersion=${list.metadata.resourceVersion}&timeoutSeconds=${WATCH_SECONDS}`;
    for await (const { type, object } of api.watch<{ type: string; object: ConfigMap }>(path)) {
      if (type === "ERROR" || !this.identity.reliesOnOwn) return;
      if (type !== "DELETED") await this.adopt(object, signal);
    }
  }

  /** Adds the new CAs at once. Removes an old one only after the server has been verified without it. */
  private async adopt({ data }: ConfigMap, signal: AbortSignal): Promise<void> {
    const bundle = certificatesIn({ text: data?.["ca.crt"] ?? "", origin: "the ConfigMap kube-root-ca.crt" });
    const published = splitBundle(bundle);
    const all = await this.store([...this.held(), ...published]);
    // An operator may have put the next CA in the file before the cluster publishes it.
    const isUpcoming = (pem: string): boolean =>
      !this.lastPublished.includes(pem) && newestStartIn(pem) >= newestStartIn(bundle);
    const wanted = all.filter((pem) => published.includes(pem) || isUpcoming(pem));
    if (wanted.length < all.length) {
      if (!(await verifiesServer(this.visit, wanted.join(""), signal))) return;
      await this.store(wanted);
    }
    this.lastPublished = published;
  }

  /** People update cluster-info by hand and may forget it, so it removes no CA and brings back no older one. */
  private async addFromClusterInfo(signal: AbortSignal): Promise<void> {
    const anonymous: Pick<Cloud, "request"> = {
      request: (request) => this.cloud.request({ ...request, credentialMode: "caller" }),
    };
    const published = splitBundle(await publishedCa(anonymous, signal));
    const held = this.held();
    await this.store([...held, ...published.filter((pem) => newestStartIn(pem) > newestStartIn(held.join("")))]);
  }

  private held(): string[] {
    return splitBundle(this.identity.own.ca ?? "");
  }

  private async store(authorities: string[]): Promise<string[]> {
    const { own } = this.identity;
    const distinct = [...new Set(authorities)];
    if (distinct.join("") === own.ca) return distinct;
    await replaceFile(own.caPath, distinct.join(""));
    await this.identity.read();
    this.log.info({ path: own.caPath, certificates: distinct.length }, "took up the cluster's new CA bundle");
    return distinct;
  }
}

import { Backoff, type Log, messageOf, replaceFile, sleepUntil } from "../base/index.js";
import { type Cloud, certificatesIn } from "../cloud/index.js";
import { ApiClient, ApiStatusError } from "./api-client.js";
import { newestStartIn, splitBundle } from "./ca-bundle.js";
import { publishedCa, verifiesServer } from "./discovery.js";
import type { NodeIdentity } from "./node-identity.js";
import type { WithLink } from "./temporary-link.js";

/** The controller manager publishes the CA bundle that pods trust, as a ConfigMap in every namespace. */
const ROOT_CA = "/api/v1/namespaces/kube-public/configmaps?fieldSelector=metadata.name%3Dkube-root-ca.crt";
/** The watch is long, because each new one costs a list of one object. */
const WATCH_SECONDS = 6 * 3_600;
/** An error from the server lasts until someone fixes it, so the backoff is long. A link change ends the wait. */
const RETRY_MS = { first: 2_000, max: 3_600_000 };
/** A watch that lasted this long ended normally, so the backoff is reset. */
const HEALTHY_WATCH_MS = 60_000;

interface ConfigMap {
  data?: Record<string, string>;
}

/** Keeps a joined hub's CA file up to date. It accepts updates only from a server that the current file verifies. */
export class CaUpdater {
  private lastPublished: string[] = [];

  constructor(
    private readonly cloud: Cloud,
    private readonly identity: NodeIdentity,
    private readonly withLink: WithLink,
    private readonly log: Log,
  ) {}

  async run(signal: AbortSignal): Promise<void> {
    const { cloud, identity } = this;
    const backoff = new Backoff(RETRY_MS.first, RETRY_MS.max);
    while (!signal.aborted) {
      const startedAt = performance.now();
      const shouldWatch = identity.managesCertificate && identity.own.current().cert && cloud.link.state !== "offline";
      if (shouldWatch) {
        await this.watchBundle(signal).catch((error) =>
          this.log.debug({ cause: messageOf(error) }, "cannot follow the cluster's CA"),
        );
      }
      if (!shouldWatch || performance.now() - startedAt >= HEALTHY_WATCH_MS) backoff.reset();
      await sleepUntil(shouldWatch ? backoff.nextMs() : RETRY_MS.max, [cloud.linkChanged, identity.changed], signal);
    }
  }

  private async watchBundle(signal: AbortSignal): Promise<void> {
    const api = new ApiClient(this.cloud, "configmaps", signal);
    const list = await api
      .get<{ metadata: { resourceVersion: string }; items: ConfigMap[] }>(ROOT_CA)
      .catch((error) => (error instanceof ApiStatusError && error.status === 403 ? undefined : Promise.reject(error)));
    const [found] = list?.items ?? [];
    if (!list || !found) return this.addFromClusterInfo(signal);
    await this.applyBundle(found, signal);
    const path = `${ROOT_CA}&watch=true&resourceVersion=${list.metadata.resourceVersion}&timeoutSeconds=${WATCH_SECONDS}`;
    for await (const { type, object } of api.watch<{ type: string; object: ConfigMap }>(path)) {
      if (type === "ERROR" || !this.identity.managesCertificate) return;
      if (type !== "DELETED") await this.applyBundle(object, signal);
    }
  }

  /** Adds the new CAs at once. Removes an old one only after the server has been verified without it. */
  private async applyBundle({ data }: ConfigMap, signal: AbortSignal): Promise<void> {
    const bundle = certificatesIn({ text: data?.["ca.crt"] ?? "", origin: "the ConfigMap kube-root-ca.crt" });
    const published = splitBundle(bundle);
    const all = await this.store([...this.storedCas(), ...published]);
    // An operator may have put the next CA in the file before the cluster publishes it.
    const isUpcoming = (pem: string): boolean =>
      !this.lastPublished.includes(pem) && newestStartIn(pem) >= newestStartIn(bundle);
    const wanted = all.filter((pem) => published.includes(pem) || isUpcoming(pem));
    if (wanted.length < all.length) {
      if (!(await verifiesServer(this.withLink, wanted.join(""), signal))) return;
      await this.store(wanted);
    }
    this.lastPublished = published;
  }

  /**
   * The fallback when kube-root-ca.crt cannot be read. Operators update cluster-info by hand and it may be stale, so
   * this only adds CAs that are newer than the stored ones.
   */
  private async addFromClusterInfo(signal: AbortSignal): Promise<void> {
    const anonymous: Pick<Cloud, "request"> = {
      request: (request) => this.cloud.request({ ...request, credentialMode: "caller" }),
    };
    const published = splitBundle(await publishedCa(anonymous, signal));
    const storedCas = this.storedCas();
    await this.store([
      ...storedCas,
      ...published.filter((pem) => newestStartIn(pem) > newestStartIn(storedCas.join(""))),
    ]);
  }

  private storedCas(): string[] {
    return splitBundle(this.identity.own.ca ?? "");
  }

  private async store(authorities: string[]): Promise<string[]> {
    const { own } = this.identity;
    const distinct = [...new Set(authorities)];
    if (distinct.join("") === own.ca) return distinct;
    await replaceFile(own.caPath, distinct.join(""));
    await this.identity.read();
    this.log.info({ path: own.caPath, certificates: distinct.length }, "loaded the cluster's new CA bundle");
    return distinct;
  }
}

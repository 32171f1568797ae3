/** Follows what this hub is told about site Leases: its flags, the ConfigMap and its Node's annotation. */
import { isDeepStrictEqual } from "node:util";
import { Emitter, Notifier, quoted } from "../base/index.js";
import { type SettingsConfigMap, SITE_LEASES_KEY } from "../filters/index.js";
import { METADATA, OBJECT, type RawObject, type Representation, readItem } from "../kube/index.js";
import { OwnView, TYPES } from "../node/index.js";
import type { Hub } from "../proxy/index.js";
import type { PersistedValue } from "../storage/index.js";
import type { LeaseSettings } from "./contract.js";
import { SINGLE_NODE_ANNOTATION, type siteLeaseFlags } from "./flags.js";
import { NODE_LEASE_NAMESPACE, parsePatterns } from "./patterns.js";

export class LeaseSetting {
  readonly changed = new Emitter();
  current: LeaseSettings = { patterns: [], isSingleNodeSite: false };
  /** The ConfigMap's last good value. Undefined until the disk or the cloud has given one. */
  fromConfigMap: string[] | undefined;
  private isAnnotated = false;
  private isFollowing = false;
  private readonly node: OwnView<string>;
  private readonly nodeChanged = new Notifier();

  constructor(
    private readonly hub: Hub<typeof siteLeaseFlags>,
    private readonly configMap: SettingsConfigMap,
    private readonly lastGood: PersistedValue<string[]>,
  ) {
    this.node = new OwnView(hub, "Node", annotationOf);
  }

  get isKnown(): boolean {
    return this.fromConfigMap !== undefined;
  }

  async load(): Promise<void> {
    this.fromConfigMap = await this.lastGood.read();
    this.configMap.changed.add(() => this.readConfigMap());
    for (const { catalog } of new Set([this.hub.cache, this.hub.ephemeralCache]))
      catalog.changed.add(({ record }) => {
        if (record.spec.query.resource === TYPES.Node.resource) this.nodeChanged.notify();
      });
    await this.readNode();
  }

  /** Makes sure that the ConfigMap is watched. A hub that has nothing to do with Leases leaves that to the filters. */
  follow(): void {
    if (this.isFollowing) return;
    this.isFollowing = true;
    this.configMap.follow();
    this.readConfigMap();
  }

  async followNode(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      await this.nodeChanged.next(signal);
      await this.readNode();
    }
  }

  private readConfigMap(): void {
    const { configMap } = this;
    const data = configMap.data();
    if (!data && !configMap.isForbidden) return;
    const parsed = data && parsePatterns(data.get(SITE_LEASES_KEY) ?? "");
    if (parsed?.kind === "bad") {
      this.hub.problems.report({
        code: "site-leases-invalid",
        message: `in ${configMap.description}, ${SITE_LEASES_KEY} ${parsed.reason}; the last good value stays`,
        hint: `list Leases such as shop/operator or shop/*, outside ${NODE_LEASE_NAMESPACE}, separated by commas or lines`,
      });
    } else this.hub.problems.clear("site-leases-invalid");
    this.fromConfigMap = parsed?.kind === "good" ? parsed.patterns : (this.fromConfigMap ?? []);
    if (this.isFollowing) this.lastGood.save(this.fromConfigMap);
    this.update();
  }

  /** The last value stays while the Node is unknown or deleted, and if the new one is malformed. */
  private async readNode(): Promise<void> {
    const [value] = (await this.node.read()) ?? [];
    if (value === "true" || value === "false") {
      this.isAnnotated = value === "true";
      this.hub.problems.clear("single-node-site-invalid");
    } else if (value !== undefined) {
      this.hub.problems.report({
        code: "single-node-site-invalid",
        message: `the Node's annotation ${SINGLE_NODE_ANNOTATION} is ${quoted(value)}`,
        hint: "set it to true or false, with kubectl annotate --overwrite",
      });
    }
    this.update();
  }

  private update(): void {
    const { settings } = this.hub;
    const next = {
      patterns: [...new Set([...settings["site-leases"], ...(this.fromConfigMap ?? [])])].sort(),
      isSingleNodeSite: settings["single-node-site"] || this.isAnnotated,
    };
    if (!isDeepStrictEqual(next, this.current)) this.current = next;
    if (next.patterns.length > 0 || next.isSingleNodeSite) this.follow();
    this.changed.emit();
  }
}

function annotationOf(item: RawObject, representation: Representation): string {
  const annotations = readItem(item, representation).message(OBJECT.metadata).stringMap(METADATA.annotations);
  return (annotations.get(SINGLE_NODE_ANNOTATION) ?? "false").trim().toLowerCase();
}

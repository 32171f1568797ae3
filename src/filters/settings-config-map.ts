import type { Emitter } from "../base/index.js";
import { CONFIG_MAP, METADATA, OBJECT, queryForName, readItem } from "../kube/index.js";
import { TYPES } from "../node/index.js";
import { SETTINGS_NAME } from "./names.js";
import type { OnDemandInformer } from "./on-demand-informer.js";

/** The ConfigMap `yurt-hub-cfg`. One watch serves every feature that has a key in it. */
export class SettingsConfigMap {
  readonly changed: Emitter;
  /** Names it in a message. */
  readonly description: string;

  constructor(
    private readonly informer: OnDemandInformer,
    private readonly namespace: string,
  ) {
    this.changed = informer.changed;
    this.description = `the ConfigMap ${namespace}/${SETTINGS_NAME}`;
  }

  /** The first call starts the watch. */
  follow(): void {
    this.informer.setQuery(queryForName(TYPES.ConfigMap, this.namespace, SETTINGS_NAME));
  }

  get isForbidden(): boolean {
    return this.informer.refusal?.status === 403;
  }

  /** Undefined until it has been read. It is empty if there is no such ConfigMap. */
  data(): Map<string, string> | undefined {
    const { items, representation } = this.informer.lastKnown ?? {};
    if (!items || !representation) return undefined;
    return items[0] ? readItem(items[0], representation).stringMap(CONFIG_MAP.data) : new Map();
  }

  /** Undefined until it has been read, and empty if there is no such annotation. */
  annotation(name: string): string | undefined {
    const { items, representation } = this.informer.lastKnown ?? {};
    if (!items || !representation) return undefined;
    const metadata = items[0] && readItem(items[0], representation).message(OBJECT.metadata);
    return metadata?.stringMap(METADATA.annotations).get(name) ?? "";
  }
}

import { Listeners, type Problems } from "../base/index.js";
import { readItem, CONFIG_MAP, queryForName } from "../kube/index.js";
import type { Followed, Follower } from "./follower.js";
import type { Kept } from "../storage/index.js";
import { FILTER_NAMES, SETTINGS_NAME } from "./names.js";
import { type AddedClients, parseSettings } from "./settings.js";

const CONFIG_MAPS = { group: "", version: "v1", resource: "configmaps" };
/** Kubelet's first requests wait this long at most, and only on a node that has never had settings. */
const FIRST_READ_MS = 1_000;

export interface LiveSettingsParts {
  namespace: string;
  configMap: Follower;
  lastGood: Kept<AddedClients>;
  problems: Problems;
}

/** The last good settings, from the ConfigMap or from disk. */
export class LiveSettings {
  readonly changed = new Listeners();
  added: AddedClients = {};
  private started: Promise<void> | undefined;

  constructor(private readonly parts: LiveSettingsParts) {
    parts.configMap.changed.add(() => this.update());
  }

  /** The first call starts the watch. */
  ready(): Promise<void> {
    this.started ??= this.start();
    return this.started;
  }

  private async start(): Promise<void> {
    const { namespace, configMap, lastGood } = this.parts;
    const saved = await lastGood.read();
    this.take(saved ?? {});
    configMap.want(queryForName(CONFIG_MAPS, namespace, SETTINGS_NAME));
    if (!saved) await configMap.changed.next(AbortSignal.timeout(FIRST_READ_MS));
  }

  private update(): void {
    const { namespace, configMap, problems } = this.parts;
    const what = `the ConfigMap ${namespace}/${SETTINGS_NAME}`;
    if (configMap.refusal?.status === 403) {
      const message = `the node may not read ${what}, so filters keep the clients that they have`;
      problems.report({ code: "settings-unreadable", message, cure: "apply deploy/hub-rbac.yaml", waiting: true });
    } else problems.clear("settings-unreadable");
    if (!configMap.known) return;

    const parsed = parseSettings(dataOf(configMap.known));
    if (parsed.is === "bad") {
      const message = `in ${what}, ${parsed.reason}; the last good settings stay`;
      const cure = "list programs as their User-Agent names them before its first slash, separated by commas";
      problems.report({ code: "settings-invalid", message, cure });
      return;
    }
    if (parsed.unknownKey) {
      const message = `${what} has the unknown key ${parsed.unknownKey}, which does nothing`;
      problems.report({ code: "settings-invalid", message, cure: `remove it, or use ${FILTER_NAMES.join(", ")}` });
    } else problems.clear("settings-invalid");
    this.take(parsed.added);
  }

  private take(added: AddedClients): void {
    this.added = added;
    this.parts.lastGood.save(added);
    this.changed.emit();
  }
}

function dataOf({ items: [configMap], form }: Followed): Map<string, string> {
  return configMap ? readItem(configMap, form).stringMap(CONFIG_MAP.data) : new Map();
}

/** Follows and parses the ConfigMap `yurt-hub-cfg`, which adds clients to filters. */

import { Emitter, type Problems, quoted } from "../base/index.js";
import type { PersistedValue } from "../storage/index.js";
import { FILTER_NAMES, SITE_LEASES_KEY } from "./names.js";
import type { SettingsConfigMap } from "./settings-config-map.js";

/** Bounds how long the first requests wait for the ConfigMap. They wait only if no settings are on disk. */
const FIRST_READ_TIMEOUT_MS = 1_000;
/** Keys that are not filters. YurtHub lists the clients that it caches in `cache_agents`; this hub caches all of them. */
const IGNORED_KEYS = ["cache_agents", SITE_LEASES_KEY];
/** A client's name is its User-Agent up to the first slash. */
const CLIENT_NAME = /^[a-z0-9._-]{1,63}$/;
/** The list is bounded because each filtered request searches it. */
const MAX_CLIENTS = 100;

/** The added clients, by the filter's name. */
export type AddedClients = Record<string, string[]>;

export interface LiveSettingsOptions {
  configMap: SettingsConfigMap;
  lastGood: PersistedValue<AddedClients>;
  problems: Problems;
}

/** The last valid filter settings, from the ConfigMap or from disk. */
export class LiveSettings {
  readonly changed = new Emitter();
  added: AddedClients = {};
  private started: Promise<void> | undefined;

  constructor(private readonly options: LiveSettingsOptions) {}

  /** The first call starts the watch. */
  ready(): Promise<void> {
    this.started ??= this.start();
    return this.started;
  }

  private async start(): Promise<void> {
    const { configMap, lastGood } = this.options;
    const saved = await lastGood.read();
    this.apply(saved ?? {});
    configMap.changed.add(() => this.update());
    configMap.follow();
    // Another feature may have started the watch.
    this.update();
    if (!saved && !configMap.data() && !configMap.isForbidden)
      await configMap.changed.next(AbortSignal.timeout(FIRST_READ_TIMEOUT_MS));
  }

  private update(): void {
    const { configMap, problems } = this.options;
    const what = configMap.description;
    if (configMap.isForbidden) {
      const message = `the node may not read ${what}, so filters keep the clients that they have`;
      problems.report({ code: "settings-unreadable", message, hint: "apply deploy/hub-rbac.yaml", waiting: true });
    } else problems.clear("settings-unreadable");
    const data = configMap.data();
    if (!data) return;

    const parsed = parseSettings(data);
    if (parsed.kind === "bad") {
      const message = `in ${what}, ${parsed.reason}; the last good settings stay`;
      const hint = "list programs as their User-Agent names them before its first slash, separated by commas";
      problems.report({ code: "settings-invalid", message, hint });
      return;
    }
    if (parsed.unknownKey) {
      const message = `${what} has the unknown key ${parsed.unknownKey}, which does nothing`;
      problems.report({
        code: "settings-invalid",
        message,
        hint: `remove it, or use ${[...FILTER_NAMES, SITE_LEASES_KEY].join(", ")}`,
      });
    } else problems.clear("settings-invalid");
    this.apply(parsed.added);
  }

  private apply(added: AddedClients): void {
    this.added = added;
    this.options.lastGood.save(added);
    this.changed.emit();
  }
}

type ParsedSettings =
  { kind: "good"; added: AddedClients; unknownKey: string | undefined } | { kind: "bad"; reason: string };

function parseSettings(data: ReadonlyMap<string, string>): ParsedSettings {
  const added: AddedClients = {};
  for (const name of FILTER_NAMES) {
    const entries = (data.get(name) ?? "").split(/[,\n]/).map((entry) => entry.trim().toLowerCase());
    const clients = entries.filter((entry) => entry !== "");
    const bad = clients.find((client) => !CLIENT_NAME.test(client));
    if (bad) return { kind: "bad", reason: `${name} has ${quoted(bad)}, which is not a program's name` };
    if (clients.length > MAX_CLIENTS) return { kind: "bad", reason: `${name} has more than ${MAX_CLIENTS} names` };
    if (clients.length > 0) added[name] = clients;
  }
  const unknownKey = [...data.keys()].find((key) => !FILTER_NAMES.includes(key) && !IGNORED_KEYS.includes(key));
  return { kind: "good", added, unknownKey: unknownKey && quoted(unknownKey) };
}

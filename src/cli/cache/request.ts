/** Parses the arguments of `edgehub cache`, and has the helpers that its actions share. */
import { stat } from "node:fs/promises";
import { flag, InputError, nearestName, parseCommandLine, type Settings, safeText } from "../../base/index.js";
import {
  assertCacheIn,
  IMPORT_TABLE,
  kindOf,
  type Selection,
  type Snapshot,
  TOKENS,
  takeSnapshot,
} from "../../cache/index.js";
import { encryptionFlags } from "../../encryption/index.js";
import { groupResource } from "../../kube/index.js";
import { coreFlags } from "../../proxy/index.js";
import { cacheLayout, type Keyring, readKeyFile } from "../../storage/index.js";

const sharedFlags = {
  "disk-cache-path": coreFlags["disk-cache-path"],
  ...encryptionFlags,
  "root-dir": { ...coreFlags["root-dir"], help: "For verify: the hub's own state." },
  "serve-port": { ...coreFlags["serve-port"], help: "For purge: a running hub's management port." },
  "bind-address": coreFlags["bind-address"],
};

const ownFlags = {
  namespace: flag.text("NAME", "Only this namespace. Also -n."),
  n: { ...flag.text("NAME", "As --namespace."), hidden: true },
  client: flag.text("CLIENT", "Only what this program has read, such as kubelet."),
  json: flag.switch("Print JSON."),
  "show-secrets": flag.switch("For get: print Secrets' values and tokens."),
  all: flag.switch("For purge: all that was read from the cloud."),
  force: flag.switch("For purge: also what an offline reboot may need."),
  "dry-run": flag.switch("For purge: only say what would be removed."),
};

export const cacheFlags = { ...ownFlags, ...sharedFlags };

export type CacheSettings = Settings<typeof cacheFlags>;

export interface CacheRequest {
  action: string;
  settings: CacheSettings;
  /** The resource is still as the user typed it. `withSnapshot` resolves it. */
  selection: Selection;
  keyring: Keyring;
}

/** The common short names of kubectl. The rest would need API discovery. */
const SHORT_NAMES = new Map(
  Object.entries({ po: "pods", cm: "configmaps", svc: "services", ep: "endpoints", no: "nodes", tokens: TOKENS }),
);

export async function readRequest(args: string[]): Promise<CacheRequest> {
  const sharedWithHub = Object.keys(sharedFlags) as (keyof typeof sharedFlags)[];
  const { settings, positionals, given } = parseCommandLine("edgehub cache", cacheFlags, args, {
    maxPositionals: 3,
    sharedWithHub,
  });
  // These flags count only on the command line. The hub's configuration has a `namespace` with another meaning, and no
  // configuration may reveal Secrets or force a purge.
  for (const [name, { parse, fallback }] of Object.entries(ownFlags))
    if (!given.get(name)?.origin.startsWith("--")) Object.assign(settings, { [name]: parse(fallback) });
  const [action = "", resource = "", name = ""] = positionals;
  const selection = {
    resource: resource.toLowerCase(),
    name,
    namespace: settings.namespace || settings.n,
    client: settings.client.toLowerCase(),
  };
  if (selection.resource && [TOKENS, "tokens"].includes(selection.resource) && (name || selection.namespace))
    throw new InputError("tokens cannot be chosen by name or namespace", "leave those out");
  return { action, settings, selection, keyring: await readKeyFile(settings["cache-key-file"]) };
}

export async function withSnapshot<Result>(
  { settings, selection, keyring }: CacheRequest,
  use: (snapshot: Snapshot, selection: Selection) => Promise<Result>,
): Promise<Result> {
  const snapshot = await takeSnapshot(settings["disk-cache-path"], keyring);
  try {
    return await use(snapshot, { ...selection, resource: resolveResource(selection.resource, snapshot) });
  } finally {
    await snapshot.close();
  }
}

/** Checks the cache, and switches from root to its owner. Files owned by root would lock out a non-root hub. */
export async function prepareToChange(cachePath: string): Promise<void> {
  await assertCacheIn(cachePath);
  const { uid, gid } = await stat(cacheLayout(cachePath).parent);
  if (process.geteuid?.() !== 0 || uid === 0) return;
  process.setgid?.(gid);
  process.setuid?.(uid);
  await assertCacheIn(cachePath);
}

export function warnOfDamage({ damage }: Snapshot): void {
  if (damage.length > 0) process.stderr.write("edgehub: the cache is damaged; see `edgehub cache verify`\n");
}

/** Accepts a plural resource name, with or without its group, or a kind. */
function resolveResource(typed: string, { views, records }: Snapshot): string {
  const wanted = SHORT_NAMES.get(typed) ?? typed;
  if (!wanted || wanted === TOKENS) return wanted;
  const aliases = new Map<string, string[]>();
  for (const { record } of views) {
    const { query } = record.spec;
    const known = aliases.get(groupResource(query)) ?? [query.resource];
    const kind = kindOf(record).toLowerCase();
    const isOwnKind = record.representation === "json" || record.representation === "protobuf";
    aliases.set(groupResource(query), isOwnKind && !known.includes(kind) ? [...known, kind] : known);
  }
  if (aliases.has(wanted)) return wanted;
  const [only, ...others] = [...aliases].flatMap(([resource, names]) => (names.includes(wanted) ? resource : []));
  if (others.length > 0)
    throw new InputError(
      `${safeText(typed)} is ambiguous`,
      `give one of ${[only, ...others].map(safeText).join(", ")}`,
    );
  if (only) return only;
  if (records.some(({ key }) => key.startsWith(`r/${IMPORT_TABLE}/${wanted}/`))) return wanted;
  const nearest = nearestName(wanted, [...aliases.keys(), ...[...aliases.values()].flat()]);
  throw new InputError(
    `the cache holds no ${safeText(wanted)}`,
    nearest ? `did you mean ${safeText(nearest)}?` : "see `edgehub cache ls`",
  );
}

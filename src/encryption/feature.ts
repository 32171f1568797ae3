import { readdir } from "node:fs/promises";
import { join } from "node:path";
import type { CoreLayers, Feature, Hub, HubBase } from "../proxy/index.js";
import { EncryptedStore, NO_KEY, readKeyFile, rekeyCache } from "../storage/index.js";
import type { encryptionFlags } from "./flags.js";

/** Kubelet waits meanwhile, and systemd gives a start two minutes. */
const REKEY_LIMIT_MS = 60_000;

type Prepared = CoreLayers & {
  /** The ID of the key that the cache is written with. */
  key: string | null;
  rekeyed?: Awaited<ReturnType<typeof rekeyCache>>;
};

/** Re-encrypts the cache with the first key, before the cache is opened. */
export async function prepare({ settings }: HubBase<typeof encryptionFlags>): Promise<Prepared> {
  if (settings["working-mode"] !== "edge") return { key: null };
  const keyring = await readKeyFile(settings["cache-key-file"]);
  return {
    key: keyring.currentId === NO_KEY ? null : keyring.currentId,
    rekeyed: await rekeyCache(settings["disk-cache-path"], keyring, REKEY_LIMIT_MS),
    wrapStore: (store, folder) => new EncryptedStore(store, folder, keyring),
  };
}

export async function create(hub: Hub<typeof encryptionFlags>, { key, rekeyed }: Prepared): Promise<Feature> {
  const { settings, log, problems } = hub;
  const cachePath = settings["disk-cache-path"];
  const { records = 0, fault } = rekeyed ?? {};
  const plainCopy = key && (await yurtHubSecretsIn(cachePath));
  // This runs as a task, so that a start which fails on bad input logs nothing but its cause.
  const report = async (): Promise<void> => {
    if (records > 0) log.info({ key, records }, key ? "encrypted the cache with a new key" : "decrypted the cache");
    if (fault && settings["cache-key-file"]) {
      problems.report({
        code: "cache-rekey-failed",
        message: `older records of the cache are still plain, or under an earlier key: ${fault}`,
        hint: "keep the earlier key in --cache-key-file, make room for a second copy of the cache, stop the hub and run `edgehub cache rekey`",
      });
    }
    if (plainCopy) {
      problems.report({
        code: "cache-plain-copy",
        message: `YurtHub's cache holds Secrets that are not encrypted, in ${plainCopy}`,
        hint: `once you will not switch back, remove all but edgehub from ${cachePath} and restart the hub`,
      });
    }
  };
  return { status: { encryption: () => ({ key }) }, tasks: { encryption: report } };
}

/** The hub never changes YurtHub's files, so it can only report them. */
async function yurtHubSecretsIn(cachePath: string): Promise<string | undefined> {
  const namesIn = (folder: string): Promise<string[]> => readdir(folder).catch(() => []);
  for (const component of await namesIn(cachePath)) {
    const name = (await namesIn(join(cachePath, component))).find((each) => /^(tmp_)?secrets(\.v1\.core)?$/.test(each));
    if (name) return join(cachePath, component, name);
  }
  return undefined;
}

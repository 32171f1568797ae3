/** `--cache-key-file`. See docs/security.md. */
import { readdir } from "node:fs/promises";
import { join } from "node:path";
import { EncryptedStore } from "../cache/encryption/encrypted-store.js";
import { readKeyFile } from "../cache/encryption/key-file.js";
import { NO_KEY } from "../cache/encryption/keyring.js";
import { rekeyCache } from "../cache/encryption/rekey.js";
import type { WrapStore } from "../cache/folder.js";
import type { coreFlags } from "./core-flags.js";
import type { Settings } from "./flags.js";
import type { encryptionFlags } from "./hub-flags.js";
import type { Runtime } from "./runtime.js";

/** Kubelet waits meanwhile, and systemd gives a start two minutes. */
const REKEY_LIMIT_MS = 60_000;

export interface Encryption {
  wrapStore?: WrapStore;
  /** The ID of the key that the cache is written with. */
  key: string | null;
}

/** It must run before the cache is opened. */
export async function wireEncryption(
  runtime: Runtime,
  settings: Settings<typeof coreFlags & typeof encryptionFlags>,
): Promise<Encryption> {
  if (settings["working-mode"] !== "edge") return { key: null };
  const cachePath = settings["disk-cache-path"];
  const keyring = await readKeyFile(settings["cache-key-file"]);
  const { records, fault } = await rekeyCache(cachePath, keyring, REKEY_LIMIT_MS);
  const key = keyring.currentId === NO_KEY ? null : keyring.currentId;
  const plainCopy = key && (await yurtHubSecretsIn(cachePath));

  runtime.start("encryption", async () => {
    const { log, problems } = runtime;
    if (records > 0) log.info({ key, records }, key ? "encrypted the cache with a new key" : "decrypted the cache");
    if (fault && settings["cache-key-file"]) {
      problems.report({
        code: "cache-rekey-failed",
        message: `older records of the cache are still plain, or under an earlier key: ${fault}`,
        cure: "keep the earlier key in --cache-key-file, make room for a second copy of the cache, stop the hub and run `edgehub cache rekey`",
      });
    }
    if (plainCopy) {
      problems.report({
        code: "cache-plain-copy",
        message: `YurtHub's cache holds Secrets that are not encrypted, in ${plainCopy}`,
        cure: `once you will not switch back, remove all but edgehub from ${cachePath} and restart the hub`,
      });
    }
  });
  return { key, wrapStore: (store, folder) => new EncryptedStore(store, folder, keyring) };
}

/** YurtHub's files are never written to, so they can only be pointed out. */
async function yurtHubSecretsIn(cachePath: string): Promise<string | undefined> {
  const namesIn = (folder: string): Promise<string[]> => readdir(folder).catch(() => []);
  for (const component of await namesIn(cachePath)) {
    const name = (await namesIn(join(cachePath, component))).find((each) => /^(tmp_)?secrets(\.v1\.core)?$/.test(each));
    if (name) return join(cachePath, component, name);
  }
  return undefined;
}

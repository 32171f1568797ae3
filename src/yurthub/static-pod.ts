import { readFile, rename } from "node:fs/promises";
import { join } from "node:path";
import { Mutex, messageOf, replaceFile } from "../base/index.js";
import { asObject } from "../kube/index.js";
import { RouteError } from "../proxy/index.js";

export interface ManifestFolders {
  manifestDir: string;
  backupDir: string;
}

/** Upgrades run one at a time, because two upgrades of one pod would share a temporary file. */
const mutex = new Mutex();

/** Atomically replaces `KEY.yaml`, if both it and `text` describe the pod `podName`. The old file is backed up. */
export function replaceManifest(folders: ManifestFolders, key: string, text: string, podName: string): Promise<void> {
  return mutex.run(() => replace(folders, key, text, podName));
}

async function replace(folders: ManifestFolders, key: string, text: string, podName: string): Promise<void> {
  if (!/^\w[\w.-]*$/.test(key)) throw new RouteError(422, `${JSON.stringify(key)} is not a valid name for a manifest`);
  if (!(await describesPod(text, podName))) throw new RouteError(422, `the new manifest is not a Pod named ${podName}`);
  const path = join(folders.manifestDir, `${key}.yaml`);
  const old = await readFile(path, "utf8").catch((error) => {
    throw new RouteError(500, `${messageOf(error)}; check --pod-manifest-path`);
  });
  if (!(await describesPod(old, podName))) throw new RouteError(422, `${path} is not the manifest of ${podName}`);
  // A repeated request must not replace the backup.
  if (old === text) return;
  await replaceFile(join(folders.backupDir, `${key}.yaml`), old);
  // Kubelet runs every file in its folder whose name does not start with a dot.
  const tempFile = join(folders.manifestDir, `.${key}.upgrade`);
  await replaceFile(tempFile, text);
  await rename(tempFile, path);
}

async function describesPod(manifest: string, podName: string): Promise<boolean> {
  const { parse } = await import("yaml");
  try {
    const { kind, metadata, spec } = asObject(parse(manifest));
    return kind === "Pod" && asObject(metadata).name === podName && Array.isArray(asObject(spec).containers);
  } catch {
    return false;
  }
}

/** A cache as a release wrote it, with what that release answered from it. Gzipped JSON, so that no tool reformats it. */
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { gunzipSync } from "node:zlib";
import { createCa, freePort, type Hub, newHubPlace, scratchDir, startHub, writeKubeconfig } from "../lab/index.js";
import { cacheOf } from "./files.js";

export const KEPT_CACHES = fileURLToPath(new URL("caches", import.meta.url));

export interface Question {
  method: string;
  path: string;
  headers: Record<string, string>;
  body?: object;
}

export interface Written {
  /** In base64, by path under `cache/` or `root/`. */
  files: Record<string, string>;
  keyFile?: string;
}

export interface KeptCache {
  nodeName: string;
  forms: { plain: Written; encrypted: Written };
  questions: Question[];
  opened: Awaited<ReturnType<typeof openOffline>>;
}

export function keptCaches(): (KeptCache & { name: string })[] {
  const read = (name: string) => JSON.parse(gunzipSync(readFileSync(join(KEPT_CACHES, name))).toString());
  return readdirSync(KEPT_CACHES).map((name) => ({ name, ...read(name) }));
}

async function answerTo(hub: Hub, { method, path, ...options }: Question) {
  const { status, json, decoded } = await hub.request(method, path, options);
  // The words of a refusal are free to change.
  return { path, status, body: status >= 400 ? null : (json ?? decoded.toString("base64")) };
}

/** Starts this build on a copy of the files, with no cloud, and notes all that it finds there. */
export async function openOffline(nodeName: string, { files, keyFile }: Written, questions: Question[]) {
  const dir = scratchDir("kept");
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(dir, path)), { recursive: true });
    writeFileSync(join(dir, path), Buffer.from(content, "base64"));
  }
  if (keyFile) writeFileSync(join(dir, "key"), keyFile);
  const args = keyFile ? ["--cache-key-file", join(dir, "key")] : [];
  const place = await newHubPlace({ cacheDir: join(dir, "cache"), rootDir: join(dir, "root") });
  const { sound, views, objects, records } = JSON.parse((await cacheOf(place, ...args)("verify", "--json")).stdout);

  const kubeconfig = writeKubeconfig({
    url: `https://127.0.0.1:${await freePort()}`,
    ca: (await createCa("gone")).cert,
    token: "none",
  });
  const hub = await startHub({ ...place, kubeconfig, nodeName, args });
  try {
    const status = await hub.status();
    const answers = [];
    for (const question of questions) answers.push(await answerTo(hub, question));
    return {
      verified: { sound, views, objects, records },
      cache: status.cache,
      problems: status.problems.map(({ code }) => code).filter((code) => code.startsWith("cache")),
      waitingEvents: await hub.metric("edgehub_outbox_events"),
      answers,
    };
  } finally {
    await hub.kill();
  }
}

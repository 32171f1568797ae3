/** A node's cache as a release wrote it, with what that release answered from it. */
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { type Hub, newHubPlace, startHub } from "../lab/index.js";
import { type Build, unreachableCloud } from "./build.js";
import { type Files, unpack } from "./fixtures.js";

export interface Question {
  method: string;
  path: string;
  headers: Record<string, string>;
  body?: object;
}

export interface Written {
  /** Under `cache/` and `root/`. */
  files: Files;
  keyFile?: string;
}

export interface KeptCache {
  nodeName: string;
  forms: { plain: Written; encrypted: Written };
  questions: Question[];
  opened: Awaited<ReturnType<typeof openOffline>>;
}

export async function answerTo(hub: Hub, { method, path, ...options }: Question) {
  const { status, json, decoded } = await hub.request(method, path, options);
  // The words of a refusal are free to change.
  return { path, status, body: status >= 400 ? null : (json ?? decoded.toString("base64")) };
}

/** Starts the build on a copy of the files, with no cloud, and notes all that it finds there. */
export async function openOffline(build: Build, nodeName: string, { files, keyFile }: Written, questions: Question[]) {
  const dir = unpack(files);
  if (keyFile) writeFileSync(join(dir, "key"), keyFile);
  const args = keyFile ? ["--cache-key-file", join(dir, "key")] : [];
  const place = await newHubPlace({ cacheDir: join(dir, "cache"), rootDir: join(dir, "root") });
  const folders = ["--disk-cache-path", place.cacheDir, "--root-dir", place.rootDir];
  const verdict = await build.run(
    "cache",
    "verify",
    "--json",
    `--serve-port=${place.ports.serve}`,
    ...folders,
    ...args,
  );
  const { sound, views, objects, records } = JSON.parse(verdict);

  const hub = await startHub({ ...place, command: build.main, kubeconfig: await unreachableCloud(), nodeName, args });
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

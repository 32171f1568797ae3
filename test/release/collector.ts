/** A collector's store as a release wrote it, with what that release answered from it. */
import { ok } from "node:assert";
import { createCa } from "../lab/index.js";
import type { Build } from "./build.js";
import { type Deployment, FOLLOWER, LEADER } from "./deployment.js";
import { type Files, pack, unpack } from "./fixtures.js";

const PATHS = [`/v1/nodes/${LEADER}`, `/v1/nodes/${FOLLOWER}`, "/v1/workloads/default%2FDaemonSet%2Fapp"];

/** Starts the build's collector on a copy of the files, with no hub to report to it. */
export async function openCollector(build: Build, files: Files, paths: string[]) {
  const { daemon, http } = await build.startCollector(await createCa(), unpack(files));
  try {
    const answers = {};
    for (const path of paths) {
      // Versions begin anew with each start.
      const { version: _, ...answer } = (await http.request("GET", path)).json;
      answers[path] = answer;
    }
    return answers;
  } finally {
    await daemon.kill();
  }
}

/** It stops the deployment's collector. */
export async function writeCollector(build: Build, { collector }: Deployment) {
  await collector.daemon.stop();
  const files = pack(collector.rootDir);
  const answers = await openCollector(build, files, PATHS);
  for (const answer of Object.values(answers)) ok(JSON.stringify(answer).includes("-app"), JSON.stringify(answer));
  return { files, answers };
}

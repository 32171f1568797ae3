import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { open } from "node:fs/promises";
import { join } from "node:path";
import { mustRun } from "../lab/index.js";

/** Starts the hub with a pipe in place of its cache's first file. It stands still there until the result is called. */
export async function startHalfway(hub) {
  const file = join(hub.cacheDir, "edgehub/format");
  const content = readFileSync(file);
  await hub.kill();
  rmSync(file);
  await mustRun("mkfifo", [file]);
  const started = hub.restart();
  const pipe = await open(file, "w");
  rmSync(file);
  writeFileSync(file, content);
  return async () => {
    await pipe.writeFile(content);
    await pipe.close();
    await started;
  };
}

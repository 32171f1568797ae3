import { spawnSync } from "node:child_process";
import { Program } from "../../test/lab/index.js";
import { residentMb } from "./measure.js";

/** The time that Node.js takes to run an empty script. */
export function bareNodeMs(): number {
  const started = performance.now();
  spawnSync(process.execPath, ["-e", ""]);
  return performance.now() - started;
}

/** The resident memory of a Node.js process that only waits for a timer. */
export async function bareNodeMb(): Promise<number> {
  const node = new Program(process.execPath, ["-e", "setInterval(() => fs.writeSync(1, '.'), 500)"]);
  await node.waitUntil(() => node.stdout);
  const megabytes = residentMb(node.pid);
  await node.kill();
  return megabytes;
}

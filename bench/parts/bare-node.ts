import { spawnSync } from "node:child_process";
import { Program } from "../../test/lab/index.js";
import { residentMb } from "./measure.js";

/** From its start to its end, with nothing to run. */
export function bareNodeMs(): number {
  const started = performance.now();
  spawnSync(process.execPath, ["-e", ""]);
  return performance.now() - started;
}

/** With nothing but a timer to wait for. */
export async function bareNodeMb(): Promise<number> {
  const node = new Program(process.execPath, ["-e", "setInterval(() => fs.writeSync(1, '.'), 500)"]);
  await node.waitUntil(() => node.stdout);
  const megabytes = residentMb(node.pid);
  await node.kill();
  return megabytes;
}

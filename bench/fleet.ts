// One collector with simulated nodes of 30 pods each, and what reporting costs a real idle node's link.
// Usage: npm run bench -- fleet [NODES...] [at-once=N] [idle[=DURATION]]
// By default 500 5000 idle=5m. `idle` needs root. `at-once` limits the concurrent connects, for a busy machine.
import { cpus, loadavg } from "node:os";
import { parseDuration } from "../src/base/config/duration.js";
import { measureIdle } from "./fleet/idle.js";
import { measureScale } from "./fleet/scale.js";

const args = process.argv.length > 2 ? process.argv.slice(2) : ["500", "5000", "idle"];
const isLimit = (arg: string): boolean => /^at-once=[1-9]\d*$/.test(arg);
const maxAtOnce = Number(args.find(isLimit)?.split("=")[1] ?? Number.POSITIVE_INFINITY);
const parts = args
  .filter((arg) => !isLimit(arg))
  .map((arg) => {
    const [isIdle, duration = "5m"] = /^idle(?:=(.+))?$/.exec(arg) ?? [];
    if (isIdle && parseDuration(duration) > 0) return () => measureIdle(parseDuration(duration));
    if (/^[1-9]\d{0,4}$/.test(arg)) return () => measureScale(Number(arg), maxAtOnce);
    console.error(`${arg} is neither a number of nodes nor idle. Usage: npm run bench -- fleet [NODES...] [idle[=5m]]`);
    return process.exit(1);
  });

let isMet = true;
for (const measure of parts) {
  for await (const [what, figure, holds] of await measure()) {
    console.log(`  ${what.padEnd(46)}${figure}${holds === undefined ? "" : holds ? "   met" : "   MISSED"}`);
    isMet &&= holds !== false;
  }
  console.log(
    `  ${cpus().length} x ${cpus()[0].model}, load ${loadavg()[0].toFixed(1)}, Node ${process.versions.node}\n`,
  );
}
process.exit(isMet ? 0 : 1);

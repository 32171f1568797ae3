// Loaded into the hub. On SIGUSR2 it prints what a full collection leaves, which shows a leak that RSS would hide.
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";

setFlagsFromString("--expose-gc");
const collect = runInNewContext("gc");

process.on("SIGUSR2", () => {
  collect();
  collect();
  const { heapUsed, external } = process.memoryUsage();
  console.error(`live bytes ${heapUsed + external}`);
});

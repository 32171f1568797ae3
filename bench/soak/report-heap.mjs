// Preloaded into the hub. On SIGUSR2 it prints the heap after a full collection, to show a leak that RSS would hide.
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

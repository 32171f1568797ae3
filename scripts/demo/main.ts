import { constants } from "node:os";
import { startControlPlane, startSite } from "../../test/lab/index.js";
import { keepRunning } from "./keep.js";
import { say, step } from "./narration.js";
import { NODE, showOutage } from "./outage.js";

async function demo(args: string[]): Promise<void> {
  const unknown = args.find((arg) => arg !== "--keep");
  if (unknown) throw new Error(`The demo has no option ${unknown}. Usage: npm run demo [-- --keep]`);

  step("Start a cloud (real etcd and kube-apiserver), and a hub for one node");
  const cp = await startControlPlane();
  const site = await startSite(cp, { nodeName: NODE });
  say(`Kubernetes ${(await cp.admin.get("/version")).gitVersion} is at ${cp.url}`);
  say(`The hub of ${NODE} is at ${site.hub.url}`);

  await showOutage(cp, site);
  if (args.includes("--keep")) await keepRunning(cp, site);
  else console.log("\nTo try it yourself with kubectl: npm run demo -- --keep");
  await site.stop();
  await cp.stop();
}

// Exiting is what makes the lab remove its files. Its servers end with this process in any case.
for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"] as const) {
  process.on(signal, () => process.exit(128 + constants.signals[signal]));
}

try {
  await demo(process.argv.slice(2));
} catch (error) {
  console.error((error as Error).message);
  process.exit(1);
}

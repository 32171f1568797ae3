import { constants } from "node:os";
import { type ControlPlane, startControlPlane, startSite } from "../../test/lab/index.js";
import { keepRunning } from "./keep.js";
import { say, step } from "./narration.js";
import { NODE, showOutage } from "./outage.js";
import { showPool } from "./pool.js";

async function demo(args: string[]): Promise<void> {
  const unknown = args.find((arg) => arg !== "--keep" && arg !== "--pool");
  if (unknown) throw new Error(`The demo has no option ${unknown}. Usage: npm run demo [-- --keep --pool]`);

  step("Start a cloud: real etcd and kube-apiserver");
  const cp = await startControlPlane();
  say(`Kubernetes ${(await cp.admin.get("/version")).gitVersion} is at ${cp.url}`);

  const { site, stop } = await (args.includes("--pool") ? showPool(cp) : showOneNode(cp));
  if (args.includes("--keep")) await keepRunning(cp, site);
  else console.log(`\nTo try it yourself with kubectl: npm run demo -- ${[...args, "--keep"].join(" ")}`);
  await stop();
  await cp.stop();
}

async function showOneNode(cp: ControlPlane) {
  const site = await startSite(cp, { nodeName: NODE });
  say(`The hub of ${NODE} is at ${site.hub.url}`);
  await showOutage(cp, site);
  return { site, stop: site.stop };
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

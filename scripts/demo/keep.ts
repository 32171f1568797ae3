import { type ControlPlane, type Site, tool, until } from "../../test/lab/index.js";
import { say, step } from "./narration.js";

const CTRL_C = "\u0003";

function actions(site: Site): Record<string, { does: string; run: () => Promise<void> }> {
  const noticed = async () => {
    await until(async () => (await site.hub.status()).cloud.state !== "online", "the hub to notice");
  };
  return {
    c: { does: "cut the link", run: () => site.link.cut().then(noticed) },
    b: {
      does: "make the link a black hole",
      run: () => site.link.blackHole().then(noticed),
    },
    r: { does: "restore the link", run: site.goOnline },
    k: { does: "kill the hub and start it again", run: () => site.hub.restart() },
  };
}

function quoted(word: string): string {
  return /^[\w./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

/** Leaves everything running for the user to try, until they quit. */
export async function keepRunning(cp: ControlPlane, site: Site): Promise<void> {
  const kubectl = `${quoted(await tool("kubectl"))} --kubeconfig`;
  const keys = actions(site);
  step("Try it, from another terminal. What you read with the link up can be read with it down");
  say("As the node, through the hub:");
  say(`  ${kubectl} ${quoted(site.hub.kubeconfig)} get pods --field-selector spec.nodeName=${site.nodeName}`);
  say("As the cloud's administrator:");
  say(`  ${kubectl} ${quoted(cp.kubeconfig)} label pod till shift=late`);
  say("The hub's own view:");
  say(`  curl ${site.hub.management.url}/v1/status`);
  console.log("\n   Keys:");
  for (const [key, { does }] of Object.entries(keys)) say(`  ${key}  ${does}`);
  say("  q  quit\n");

  if (process.stdin.isTTY) process.stdin.setRawMode(true);
  for await (const typed of process.stdin.setEncoding("utf8")) {
    for (const key of typed.toLowerCase()) {
      if (key === "q" || key === CTRL_C) return;
      if (!keys[key]) continue;
      say(`${key}: ${keys[key].does} ...`);
      await keys[key].run();
      say(`The hub is ${(await site.hub.status()).cloud.state}.`);
    }
  }
  // With no keyboard, only a signal ends the demo.
  await new Promise(() => {});
}

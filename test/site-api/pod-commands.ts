import { randomBytes } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { Client, freePort, kubectl, type LabNode, type Outcome, scratchDir, until } from "../lab/index.js";
import { output, startKubectl } from "./support.js";

/** A pod that serves a page, and logs a word of its own at each start. */
export const TALKER = {
  script: `mkdir /tmp/www; echo served > /tmp/www/page; httpd -p 8080 -h /tmp/www
echo "run $(cat /proc/sys/kernel/random/uuid)"; trap 'exit 0' TERM; sleep 86400 & wait`,
};

/** Tries each command on a `TALKER`, and checks the result on the pod's node. */
export async function expectPodCommandsToWork(
  kubeconfig: string,
  node: LabNode,
  name: string,
  restart: (name: string) => Promise<Outcome>,
) {
  const firstLine = await until(() => /run [\w-]+\n/.exec(node.podOutput(name))?.[0]);
  expect(await output(kubeconfig, "logs", name)).toBe(firstLine);
  const follower = await startKubectl(kubeconfig, "logs", "-f", name);
  await node.runInPod(name, "echo later > /proc/1/fd/1");
  await follower.printed(/later/);
  expect(await output(kubeconfig, "logs", "--tail=1", name)).toBe("later\n");

  const exec = await kubectl(kubeconfig, ["exec", "-i", name, "--", "sh", "-c", "tr a-z A-Z; hostname >&2; exit 7"], {
    input: "quiet\n",
  });
  expect([exec.code, exec.stdout, exec.stderr]).toEqual([7, "QUIET\n", expect.stringContaining(`${name}\n`)]);

  const [sent, returned] = ["sent", "returned"].map((file) => join(scratchDir("cp"), file));
  writeFileSync(sent, randomBytes(2_000_000));
  await output(kubeconfig, "cp", sent, `${name}:tmp/copy`);
  await output(kubeconfig, "cp", `${name}:tmp/copy`, returned);
  expect(readFileSync(returned).equals(readFileSync(sent))).toBe(true);

  const port = await freePort();
  const forward = await startKubectl(kubeconfig, "port-forward", "--address=127.0.0.1", name, `${port}:8080`);
  await forward.printed(/Forwarding/);
  expect((await new Client({ url: `http://127.0.0.1:${port}` }).request("GET", "/page")).text).toBe("served\n");

  const restartsIn = async () =>
    Number(await output(kubeconfig, "get", "pod", name, "-o", "jsonpath={..restartCount}"));
  const [restarts, watch] = [await restartsIn(), await startKubectl(kubeconfig, "get", "pod", name, "-w")];
  await watch.printed(/Running/);
  expect(await restart(name)).toEqual({
    code: 0,
    stdout: `pod default/${name} was restarted on ${node.nodeName}\n`,
    stderr: "",
  });
  expect(await restartsIn()).toBe(restarts + 1);
  await watch.printed(new RegExp(`1/1 +Running +${restarts + 1} `));
  expect(await follower.exited).toBe(0);
  expect(await output(kubeconfig, "logs", "--previous", name)).toBe(`${firstLine}later\n`);
  expect(await output(kubeconfig, "describe", "pod", name)).toMatch(/SiteExec .* ran "sh" in container main/);
}

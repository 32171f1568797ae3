import { fileURLToPath } from "node:url";
import { expect, onTestFinished, test } from "vitest";
import { run, startControlPlane, startEtcd } from "../lab/index.js";

const PROGRAM = fileURLToPath(new URL("http2-teardown.ts", import.meta.url));
/** With these, glibc overwrites freed memory and checks it at once, so a later use of it crashes the program. */
const STRICT_MALLOC = { MALLOC_PERTURB_: "165", GLIBC_TUNABLES: "glibc.malloc.tcache_count=0" };

async function expectNoCrash(target: object, rounds: number) {
  const env = { ...STRICT_MALLOC, TEARDOWN: JSON.stringify({ ...target, rounds }) };
  const outcome = await run(process.execPath, ["--import", "tsx", PROGRAM], { env, timeoutMs: 110_000 });
  expect(outcome).toEqual({ code: 0, stdout: `${rounds}\n`, stderr: "" });
}

test("ending calls to etcd from within their answers does not crash Node", async () => {
  const etcd = await startEtcd();
  onTestFinished(() => etcd.kill());
  await expectNoCrash({ kind: "etcd", url: etcd.url }, 120);
});

test("ending requests to the API server from within their answers does not crash Node", async () => {
  const cp = await startControlPlane();
  onTestFinished(() => cp.stop());
  const { cert, key } = await cp.ca.issue({ commonName: "admin", groups: ["system:masters"] });
  await expectNoCrash({ kind: "cloud", url: cp.url, credentials: { ca: cp.ca.cert, cert, key } }, 30);
});

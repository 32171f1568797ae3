import { copyFileSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { Client, freePort, scratchDir, spawnEdgehub, startControlPlane } from "../lab/index.js";
import { render } from "./helm.js";

const isCollectors = ({ metadata }) => /collector|fleet/.test(metadata.name);

test.for([
  ["as it comes", {}],
  [
    "with tokens and no volume",
    { tokenSecret: "t", storage: { enabled: false }, service: { type: "NodePort", nodePort: 30272 } },
  ],
] as const)(
  "the chart's collector, %s, is accepted by the API server and starts with its arguments",
  async ([, values]) => {
    const cp = await startControlPlane();
    onTestFinished(() => cp.stop());
    const objects = (await render({ collector: { enabled: true, ...values } })).filter(isCollectors);
    for (const object of objects) await cp.admin.apply(object);
    const hasTokens = "tokenSecret" in values;
    const exposed = objects
      .filter(({ kind, spec }) => kind === "Service" && spec.type)
      .flatMap(({ spec }) => spec.ports);
    expect([objects.length, exposed.map(({ targetPort }) => targetPort)]).toEqual([hasTokens ? 3 : 2, ["grpc"]]);

    // The pod's volumes, as folders. Only those that it mounts exist.
    const [{ args, volumeMounts }] = objects.find(({ kind }) => kind === "StatefulSet").spec.template.spec.containers;
    const [root, token] = [scratchDir("pod"), "t".repeat(32)];
    for (const { mountPath } of volumeMounts) mkdirSync(join(root, mountPath));
    const serving = await cp.ca.issue({ commonName: "collector", hosts: ["127.0.0.1"] });
    copyFileSync(serving.certFile, join(root, "tls/tls.crt"));
    copyFileSync(serving.keyFile, join(root, "tls/tls.key"));
    copyFileSync(cp.ca.certFile, join(root, "client-ca/ca.crt"));
    if (hasTokens) writeFileSync(join(root, "tokens/tokens"), token);
    const port = await freePort();
    const own = [`--http-port=${port}`, `--grpc-port=${await freePort()}`, "--grpc-bind-address=127.0.0.1"];
    const program = spawnEdgehub([...args.map((arg) => arg.replace("=/", `=${root}/`)), ...own]);
    onTestFinished(() => program.kill());
    await program.waitUntil(() => program.logs.includes('"started"'));

    const url = `${hasTokens ? "https" : "http"}://127.0.0.1:${port}`;
    const statusOf = async (options = {}) =>
      (await new Client({ url, ca: cp.ca.cert, ...options }).request("GET", "/v1/nodes")).status;
    expect([await statusOf(), await statusOf({ token })]).toEqual([hasTokens ? 401 : 200, 200]);
  },
);

test("the chart has no collector unless it is asked for", async () => {
  expect((await render()).filter(isCollectors)).toEqual([]);
});

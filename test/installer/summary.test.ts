import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { expect, type TestContext, test } from "vitest";
import { createCa, runEdgehub } from "../lab/index.js";
import { kubeadmRoot } from "./kubeadm-root.js";

/** Answers every request as if from the cloud, and resolves to the port. */
async function serve({ onTestFinished }: TestContext, body: () => object): Promise<number> {
  const server = createServer((_, response) =>
    response.setHeader("x-edgehub-source", "cloud").end(JSON.stringify(body())),
  );
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  return (server.address() as AddressInfo).port;
}

test("an install ends by listing the hub's problems, each with what to do about it", async (context) => {
  const ca = await createCa();
  const credential = await ca.issue({ commonName: "system:node:till-1", groups: ["system:nodes"] });
  const root = kubeadmRoot({ server: "https://127.0.0.1:1", ca: ca.cert, credential });
  const problems = [{ code: "serving-certificate-pending", message: "a request waits", cure: "approve it" }];
  let renewals = 0;
  const proxyPort = await serve(context, () => ({ renewals: renewals++ }));
  const servePort = await serve(context, () => ({ cloud: { state: "online" }, problems }));

  const ports = [`--proxy-port=${proxyPort}`, `--serve-port=${servePort}`];
  const { code, stdout } = await runEdgehub(["install", `--root=${root.dir}`, "--systemctl=true", ...ports]);
  expect(code).toBe(0);
  expect(stdout).toContain("to do: a request waits; approve it\n");
});

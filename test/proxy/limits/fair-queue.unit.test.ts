import { expect, test } from "vitest";
import { nodePrincipal } from "../../../src/cache/principal.js";
import { FairQueue } from "../../../src/proxy/limits/fair-queue.js";

test("a pod's thousand requests stand before neither kubelet's nor another pod's, and all are answered", async () => {
  const around = new FairQueue(() => {}).middleware;
  const answered: string[] = [];
  const ask = (principal, signal = new AbortController().signal) =>
    around({ principal, message: {}, signal }, async () => ({})).then(() => answered.push(principal.client));
  const pod = (name) => ({ identity: name, credentialMode: "caller", credentials: {}, client: name });
  const all = Array.from({ length: 1_000 }, () => ask(pod("greedy")));
  const gone = expect(ask(pod("gone"), AbortSignal.abort())).rejects.toThrow(/abort/);
  await Promise.all([...all, gone, ask(pod("modest")), ask(nodePrincipal("kubelet"))]);
  expect(answered).toHaveLength(1_002);
  expect(answered.indexOf("kubelet")).toBe(0);
  expect(answered.indexOf("modest")).toBeLessThan(20);
});

import { afterAll, beforeAll, test } from "vitest";
import { service, startControlPlane, startSite, until } from "../lab/index.js";
import { PATIENCE_MS } from "./rig.js";

const LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

let cp: Awaited<ReturnType<typeof startControlPlane>>;
beforeAll(async () => {
  cp = await startControlPlane();
});
afterAll(() => cp?.stop());

test.concurrent.for([
  [3_500, "from the start"],
  [6_000, "from the start"],
  [3_500, "all of a sudden"],
  [6_000, "all of a sudden"],
])(
  "at a round trip of %i ms %s, heartbeats and watches get through",
  { timeout: 240_000 },
  async ([ms, when], context) => {
    const { expect } = context;
    const { hub, link, nodeName, stop } = await startSite(cp);
    context.onTestFinished(stop);
    const lease = { apiVersion: "coordination.k8s.io/v1", kind: "Lease", metadata: { name: nodeName } };
    expect((await hub.request("POST", LEASES, { body: lease })).status).toBe(201);
    async function heartbeat(): Promise<boolean> {
      const body = (await cp.admin.request("GET", `${LEASES}/${nodeName}`)).json;
      body.spec.leaseTransitions = (body.spec.leaseTransitions ?? 0) + 1;
      await hub.request("PUT", `${LEASES}/${nodeName}?timeout=10s`, { body, timeoutMs: 10_000 });
      const stored = (await cp.admin.request("GET", `${LEASES}/${nodeName}`)).json;
      return stored.spec.leaseTransitions === body.spec.leaseTransitions;
    }
    await hub.request("GET", "/api/v1/services");
    await hub.request("GET", `${LEASES}/${nodeName}`);

    link.slow({ delayMs: ms / 2 });
    if (when === "from the start") await hub.restart();
    const watch = await until(() => hub.watch("/api/v1/services"), "a watch", PATIENCE_MS);
    // A jump to 6 s cannot be told from a black hole at first.
    const isOnline = async () => (await hub.status()).cloud.state === "online";
    await until(async () => (await isOnline()) && (await heartbeat()) && isOnline(), "a heartbeat", PATIENCE_MS);
    const { since } = (await hub.status()).cloud;

    for (let beat = 0; beat < 3; beat++) expect(await heartbeat()).toBe(true);
    // After a conflict kubelet reads its Lease again. The cached copy would only earn another conflict.
    const { json: stored } = await cp.admin.request("GET", `${LEASES}/${nodeName}`);
    const changed = await cp.admin.request("PUT", `${LEASES}/${nodeName}`, {
      body: { ...stored, spec: { ...stored.spec, holderIdentity: "other" } },
    });
    expect((await hub.request("GET", `${LEASES}/${nodeName}?timeout=10s`)).json).toEqual(changed.json);
    await cp.admin.create(service(nodeName));
    await until(() => watch.changes.includes(`ADDED ${nodeName}`), "the event", PATIENCE_MS);
    expect((await hub.status()).cloud).toMatchObject({ state: "online", since });
  },
);

import { expect, onTestFinished, test } from "vitest";
import { useCloud } from "../hub/setup.js";
import { clusterRoleBinding, configMap, startGateway, until } from "../lab/index.js";
import { startHubEnd } from "./hub-end.js";

const cloud = useCloud({ audit: true });

test("the gateway renews a pod's watch under the pod's name, until the API server refuses it", async () => {
  const { cp } = cloud;
  const gateway = await startGateway(cp);
  onTestFinished(() => gateway.stop());
  const user = "system:serviceaccount:default:watcher";
  const token = await cp.serviceAccountToken("default", "watcher");
  await cloud.allowAll(user);
  const { resourceVersion } = (await cp.admin.create(configMap("first"))).metadata;
  const hub = await startHubEnd(gateway.port, await cp.nodeTarget("edge"));
  const path = `/api/v1/namespaces/default/configmaps?watch=true&timeoutSeconds=10&resourceVersion=${resourceVersion}`;
  const caller = { credentialMode: "caller", headers: { authorization: `Bearer ${token}` } } as const;
  const { events } = await hub.open(path, { ...caller, held: { key: "view", objects: undefined } });
  const names: string[] = [];
  const ended = (async () => {
    for await (const batch of events) names.push(...batch.flatMap((event) => ("item" in event ? event.item.name : [])));
  })();
  const watches = () =>
    cp
      .auditLog()
      .filter((each) => each.verb === "watch" && each.user.username === user && each.stage === "RequestReceived");

  await cp.admin.create(configMap("before"));
  await until(() => watches().length >= 2, "a renewal");
  await cp.admin.create(configMap("after"));
  await until(() => names.includes("after"), "an event of the renewed watch");
  await cp.admin.delete(clusterRoleBinding(`all-${user}`, "cluster-admin", []));
  await ended;
  expect(names).toEqual(["before", "after"]);
  expect((await hub.request(path, caller)).status).toBe(403);
});

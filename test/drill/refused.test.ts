import { expect, test } from "vitest";
import { useCloud } from "../hub/setup.js";
import { configMap, runEdgehub, until } from "../lab/index.js";

const cloud = useCloud();

test("the status counts what was refused in this outage and the last, through restarts, and shows no secret", async () => {
  const site = await cloud.site();
  const { hub, nodeName } = site;
  const token = await cloud.cp.serviceAccountToken("default", "operator");
  const operator = hub.withHeaders({ authorization: `Bearer ${token}`, "user-agent": "operator/1.0" });
  const refused = async () => (await hub.status()).refused;
  const write = () => operator.request("POST", "/api/v1/namespaces/default/configmaps", { body: configMap("hidden") });
  expect((await write()).status).toBe(403);
  await hub.request("GET", "/version");
  expect(await refused()).toEqual([]);

  await site.goOffline();
  for (let i = 0; i < 3; i++) await write();
  await hub.request("GET", "/version");
  await hub.request("GET", "/api/v1/namespaces/default/pods/hidden/log?x=hidden", {
    headers: { "user-agent": "kubectl" },
  });
  await operator.request("GET", "/hidden", { headers: { authorization: "Bearer hidden" } });
  const first = [
    {
      client: "operator",
      identity: "system:serviceaccount:default:operator",
      verb: "create",
      resource: "configmaps",
      count: 3,
    },
    { client: "kubectl", identity: `system:node:${nodeName}`, verb: "get", resource: "pods/log", count: 1 },
    { client: "operator", identity: "(unknown token)", verb: "get", resource: "(other)", count: 1 },
  ];
  const during = (outage: string, rows: object[]) => rows.map((row) => ({ ...row, outage, drill: false }));
  expect(await refused()).toMatchObject(during("current", first));
  expect(JSON.stringify(await hub.status())).not.toMatch(new RegExp(`hidden|${token.slice(-20)}`));

  await hub.stop();
  await hub.restart();
  await until(async () => (await hub.status()).cloud.cause === "refused", "the first verdict");
  expect(await refused()).toMatchObject(during("current", first));
  const { stdout } = await runEdgehub(["status", "--serve-port", String(hub.ports.serve)]);
  expect(stdout).toMatch(
    /^Refused +in this outage\n +3x +operator +create +configmaps +system:serviceaccount:default:operator$/m,
  );

  await site.goOnline();
  expect(await refused()).toMatchObject(during("last", first));
  await site.goOffline();
  await write();
  const second = [{ ...first[0], count: 1 }];
  expect(await refused()).toMatchObject([...during("current", second), ...during("last", first)]);
  await site.goOnline();
  expect(await refused()).toMatchObject(during("last", second));
});

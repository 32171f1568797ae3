import { expect, test } from "vitest";
import { useCloud } from "../hub/setup.js";
import { startGateway, startGatewaySite, waitForGateway } from "../lab/index.js";

const cloud = useCloud({ audit: true });

test("a hub goes through the gateway, and direct without it", async () => {
  const gateway = await startGateway(cloud.cp);
  const site = await startGatewaySite(cloud.cp, gateway);
  expect((await site.hub.request("GET", "/api/v1/services")).status).toBe(200);
  await gateway.kill();
  expect((await site.hub.request("GET", "/api/v1/services")).headers["x-edgehub-source"]).toBe("cloud");
  await waitForGateway(site.hub, "direct");
  await gateway.start();
  await waitForGateway(site.hub, "in-use");
  console.log(site.hub.logs, gateway.replicas[0].logs);
  await site.stop();
  await gateway.stop();
});

import { once } from "node:events";
import { connect } from "node:tls";
import { expect, test } from "vitest";
import { GATEWAY_NAME } from "../../src/cloud/index.js";
import { useSigningCloud } from "../certificates/setup.js";
import { bootstrapToken, requestsOf } from "../certificates/signing.js";
import { scratchDir, startGateway, until, waitForGateway } from "../lab/index.js";
import { shipRights } from "./rights-setup.js";

const cloud = useSigningCloud("30s");
const TWO_LIFETIMES_MS = 60_000;

test("a node joins directly, and then it and the gateway outlive their certificates with the gateway alone", async (context) => {
  const { cp } = cloud;
  const { controller, kubeconfig } = await shipRights(cp);
  context.onTestFinished(() => controller.program.kill());
  const args = ["--tls-cert-file=", "--tls-private-key-file=", `--cert-dir=${scratchDir("gateway")}`];
  const gateway = await startGateway(cp, { kubeconfig, args });
  context.onTestFinished(() => gateway.stop());
  const flags = [...cloud.joinFlags(await bootstrapToken(cp)), `--gateway-addr=${gateway.address}`];
  const { hub, link, nodePath } = await cloud.edge(context, "shop", flags);
  await waitForGateway(hub, "in-use", TWO_LIFETIMES_MS);
  await link.cut();

  const expiries = [
    Date.parse((await hub.status()).certificates.client.expires),
    1000 * (await gateway.metric("edgehub_certificate_expiry_timestamp_seconds")),
  ];
  await until(() => Date.now() > Math.max(...expiries) + 1000, "both certificates to expire", TWO_LIFETIMES_MS);
  await until(async () => (await hub.request("GET", nodePath)).headers["x-edgehub-source"] === "cloud");
  const socket = connect({ host: "127.0.0.1", port: gateway.port, ca: cp.ca.cert, servername: GATEWAY_NAME });
  await once(socket, "secureConnect");
  socket.destroy();
  expect((await requestsOf(cp, "shop", "client")).map(({ spec }) => spec.username)).toContain("system:node:shop");
  expect(gateway.replicas[0].logs.match(/"msg":"started"/g)).toHaveLength(1);
});

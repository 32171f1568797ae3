import { test } from "vitest";
import { useSigningCloud } from "../certificates/setup.js";
import { bootstrapToken } from "../certificates/signing.js";

const cloud = useSigningCloud("1h");

test("a node joins with a bootstrap token at a round trip of 4.6 s", { timeout: 240_000 }, async (context) => {
  const { hub, link } = await cloud.edge(context, "far-away", cloud.joinFlags("nosuch.0123456789abcdef"));
  link.slow({ delayMs: 2_300 });
  await hub.restart({ args: [`--server-addr=${link.url}`, ...cloud.joinFlags(await bootstrapToken(cloud.cp))] });
  await hub.waitForLink("online", 200_000);
  const { json } = await hub.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", { body: {} });
  context.expect(json.status.userInfo.username).toBe("system:node:far-away");
});

import { once } from "node:events";
import { connect } from "node:tls";
import { beforeAll, type TestContext } from "vitest";
import { useCloud } from "../hub/setup.js";
import { type Hub, type Json, node, startHub, startLink, until } from "../lab/index.js";
import { allowJoining } from "./signing.js";

/** A cluster that signs for `lifetime`, with only the rights that deploy/ grants. */
export function useSigningCloud(lifetime: string) {
  const base = useCloud({ audit: true, controllerManager: [`--cluster-signing-duration=${lifetime}`] });
  const cloud = Object.assign(base, {
    hash: "",
    /** A Node, a link and a hub, which has no credentials but what `args` and `kubeconfig` give it. */
    async edge({ onTestFinished }: TestContext, nodeName: string, args: string[], withKubeconfig = false) {
      await base.cp.admin.apply(node(nodeName));
      const link = await startLink(base.cp.port);
      const kubeconfig = withKubeconfig ? await base.cp.nodeKubeconfig(nodeName, link.url) : "";
      const hub = await startHub({ kubeconfig, nodeName, args: [`--server-addr=${link.url}`, ...args] });
      onTestFinished(async ({ task }) => {
        if (task.result?.state === "fail") console.log(hub.logs);
        await hub.kill();
        await link.stop();
      });
      return { hub, link, kubeconfig, nodePath: `/api/v1/nodes/${nodeName}` };
    },
    joinFlags: (token: string) => [`--join-token=${token}`, `--discovery-token-ca-cert-hash=${cloud.hash}`],
  });
  beforeAll(async () => {
    cloud.hash = await allowJoining(cloud.cp);
  });
  return cloud;
}

export async function problemCodes(hub: Pick<Hub, "status">): Promise<string[]> {
  return (await hub.status()).problems.map(({ code }: Json) => code);
}

export function problem(hub: Pick<Hub, "status">, code: string, timeoutMs?: number): Promise<Json> {
  const find = async () => (await hub.status()).problems.find((each: Json) => each.code === code);
  return until(find, `the problem ${code}`, timeoutMs);
}

export function postToken(hub: Hub, jointoken: string, method = "POST") {
  return hub.management.request(method, "/v1/token", { body: { jointoken } });
}

/** What the pods' port presents to a client that verifies it. */
export async function servedCertificate(hub: Pick<Hub, "ports">, ca: string) {
  const socket = connect({ host: "127.0.0.1", port: hub.ports.secure, ca });
  await once(socket, "secureConnect");
  const certificate = socket.getPeerCertificate();
  socket.destroy();
  return certificate;
}

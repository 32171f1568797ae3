import type { ClientRequest, IncomingMessage } from "node:http";
import type { Duplex } from "node:stream";
import type { Log } from "../base/log.js";
import { type Cloud, LinkError } from "../cloud/contract.js";
import { isCredentialHeader } from "./exchange.js";
import { answerAndClose, answerForFailure } from "./failures.js";
import type { Identify } from "./pipeline.js";

/** Carries exec, attach and port-forward, over SPDY or WebSocket. Nothing of them is kept. */
export async function proxyUpgrade(
  { cloud, log }: { cloud: Cloud; log: Log },
  identify: Identify,
  message: IncomingMessage,
  socket: Duplex,
  head: Buffer,
): Promise<void> {
  let answered = false;
  const refuse = (error: unknown): void => {
    const answer = answerForFailure(error, log);
    if (answered) socket.destroy();
    else answerAndClose(socket, answer);
    answered = true;
  };
  socket.on("error", () => socket.destroy());
  try {
    const asker = await identify(message);
    const { target, agent, headers } = await cloud.upgradeRoute(asker.speaker);
    for (const name in message.headers) if (isCredentialHeader(name)) delete message.headers[name];
    Object.assign(message.headers, asker.credentials, headers);

    const { default: httpProxy } = await import("http-proxy");
    const proxy = httpProxy.createProxyServer({ target: target.href, agent, changeOrigin: true });
    // Its first step lets only WebSocket GETs through, and SPDY comes as a POST.
    const steps = (proxy as unknown as { wsPasses: { name: string }[] }).wsPasses;
    steps.splice(0, steps.length, ...steps.filter(({ name }) => name !== "checkMethodAndHeader"));
    proxy.on("proxyReqWs", (upstream: ClientRequest) => {
      socket.once("close", () => upstream.destroy());
      upstream.prependListener("upgrade", (response, upstreamSocket) => {
        answered = true;
        response.headers["x-edgehub-source"] = "cloud";
        upstreamSocket.once("close", () => socket.end(() => socket.destroy()));
        socket.once("close", () => upstreamSocket.destroy());
      });
      // It passes a refusal's body on unchunked, so the header that says otherwise would leave an empty error.
      upstream.prependListener("response", (response) => {
        answered = true;
        delete response.headers["transfer-encoding"];
        Object.assign(response.headers, { connection: "close", "x-edgehub-source": "cloud" });
      });
    });
    proxy.ws(message, socket, head, {}, (error) =>
      refuse(error instanceof LinkError ? error : new LinkError("reset", true, error.message)),
    );
  } catch (error) {
    refuse(error);
  }
}

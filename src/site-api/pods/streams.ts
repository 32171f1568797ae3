/** `kubectl exec`, `attach`, `cp` and `port-forward`. The runtime's own streaming server speaks their protocols. */
import { type IncomingMessage, request } from "node:http";
import { quoted } from "../../base/index.js";
import type { ContainerRuntime, StreamRequest } from "../../container-runtime/index.js";
import { flagOf, type ResourceRequest } from "../../kube/index.js";
import { refuse } from "../../offline-writes/index.js";
import { isUpgrade, type ProxyResponse } from "../../proxy/index.js";
import type { Pod } from "../objects/types.js";
import { forward, upgradeHeaders } from "../server/forward.js";
import type { Audit } from "./audit.js";
import { containerNameIn, listContainers, runtimeFailed } from "./containers.js";

const HANDSHAKE_MS = 10_000;

interface StreamCall {
  pod: Pod;
  request: ResourceRequest;
  message: IncomingMessage;
  signal: AbortSignal;
  audit: Audit;
}

export async function answerStream(call: StreamCall, runtime: ContainerRuntime): Promise<ProxyResponse> {
  const { message, signal, audit } = call;
  if (!isUpgrade(message)) refuse(400, "Upgrade request required");
  const { stream, reason, action } = await (call.request.subresource === "portforward" ? portForward : execOrAttach)(
    call,
    runtime,
  );
  const url = new URL(await runtime.streamUrl(stream).catch(runtimeFailed), "http://127.0.0.1");
  if (url.protocol !== "http:")
    refuse(503, "the container runtime streams over TLS, which the site API does not support");
  const outgoing = request(url, { method: message.method, headers: upgradeHeaders(message), agent: false });
  const timer = setTimeout(() => outgoing.destroy(new Error("its streaming server does not answer")), HANDSHAKE_MS);
  const answer = await forward(outgoing, message, signal)
    .catch(runtimeFailed)
    .finally(() => clearTimeout(timer));
  // An older runtime refuses kubectl's WebSocket protocol, and kubectl then asks again with SPDY.
  if (answer.kind === "upgrade") await audit(reason, action);
  return answer;
}

interface Planned {
  stream: StreamRequest;
  reason: string;
  action: string;
}

async function execOrAttach(
  { pod, request: { subresource, params } }: StreamCall,
  runtime: ContainerRuntime,
): Promise<Planned> {
  const name = containerNameIn(pod, params);
  const [command, tty] = [params.getAll("command"), flagOf(params, "tty")];
  // A terminal has no separate error stream.
  const stdio = {
    tty,
    stdin: flagOf(params, "stdin"),
    stdout: flagOf(params, "stdout"),
    stderr: !tty && flagOf(params, "stderr"),
  };
  const kind = subresource === "exec" ? "exec" : "attach";
  if (!stdio.stdin && !stdio.stdout && !stdio.stderr)
    refuse(400, "you must specify at least 1 of stdin, stdout, stderr");
  if (kind === "exec" && command.length === 0) refuse(400, "you must specify at least one command for the container");
  const container = (await listContainers(pod, runtime)).find((each) => each.name === name && each.state === "running");
  if (!container) return refuse(400, `container "${name}" in pod "${pod.metadata.name}" is not running`);
  const stream = { kind, containerId: container.id, command, stdio } as const;
  if (kind === "attach") return { stream, reason: "SiteAttach", action: `attached to container ${name}` };
  // The arguments are left out, since they may hold a password.
  return { stream, reason: "SiteExec", action: `ran ${quoted(command[0]?.split(/\s/)[0] ?? "")} in container ${name}` };
}

async function portForward({ pod, request: { params } }: StreamCall, runtime: ContainerRuntime): Promise<Planned> {
  const ports = params.getAll("ports").flatMap((list) => list.split(","));
  if (!ports.every((port) => /^[1-9]\d{0,4}$/.test(port) && Number(port) < 65_536))
    refuse(400, "ports must be numbers from 1 to 65535");
  const sandbox = (await listContainers(pod, runtime)).find((each) => each.sandbox.isReady)?.sandbox;
  if (!sandbox) return refuse(400, `pod "${pod.metadata.name}" is not running`);
  const stream: StreamRequest = { kind: "portforward", sandboxId: sandbox.id, ports: ports.map(Number) };
  return { stream, reason: "SitePortForward", action: "forwarded ports to the pod" };
}

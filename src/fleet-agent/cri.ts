import { Client, credentials, type ServiceError } from "@grpc/grpc-js";
import { methodOf, runtimeService } from "../fleet-api/index.js";
import type { RuntimeContainer } from "./differences.js";
import { causeIn } from "./grpc-error.js";

interface Sandbox {
  id: string;
  metadata: { name: string; uid: string; namespace: string } | null;
  annotations: Record<string, string>;
}

interface Container {
  podSandboxId: string;
  metadata: { name: string } | null;
  state: number;
}

const STATES = ["created", "running", "exited"] as const;
const CALL_TIMEOUT_MS = 10_000;
const OPTIONS = {
  /** Kubelet's own limit. */
  "grpc.max_receive_message_length": 16 * 1024 * 1024,
  /** The socket is local, and a runtime that restarts is back in seconds. */
  "grpc.max_reconnect_backoff_ms": 3_000,
  "grpc.enable_channelz": 0,
};

/** Lists the containers of the runtime at `socketPath`. The .proto has no call that could change them. */
export function containerLister(socketPath: string): () => Promise<RuntimeContainer[]> {
  const service = runtimeService();
  const client = new Client(`unix:${socketPath}`, credentials.createInsecure(), OPTIONS);
  const call = <Response>(name: string): Promise<Response> =>
    new Promise((resolve, reject) => {
      const { path, requestSerialize, responseDeserialize } = methodOf(service, name);
      const settle = (error: ServiceError | null, answer: unknown): void =>
        error ? reject(new Error(causeIn(error))) : resolve(answer as Response);
      const options = { deadline: Date.now() + CALL_TIMEOUT_MS };
      client.makeUnaryRequest(path, requestSerialize, responseDeserialize, {}, options, settle);
    });

  return async () => {
    // Containers are listed first, so that each one's sandbox is in the second list unless both are gone.
    const { containers } = await call<{ containers: Container[] }>("ListContainers");
    const { items } = await call<{ items: Sandbox[] }>("ListPodSandbox");
    const sandboxes = new Map(items.map((sandbox) => [sandbox.id, sandbox]));
    return containers.flatMap(({ podSandboxId, metadata, state }) => {
      const sandbox = sandboxes.get(podSandboxId);
      if (!sandbox?.metadata || !metadata) return [];
      const { uid: podUid, name: pod, namespace } = sandbox.metadata;
      const isStatic = (sandbox.annotations["kubernetes.io/config.source"] ?? "api") !== "api";
      return { podUid, pod, namespace, name: metadata.name, state: STATES[state] ?? "unknown", isStatic };
    });
  };
}

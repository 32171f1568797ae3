/** The calls of the Container Runtime Interface that the hub makes. Field numbers are those of its `api.proto`. */
import {
  type Editable,
  editable,
  type Field,
  field,
  integerField,
  type JsonObject,
  parseObject,
} from "../kube/index.js";
import { findSocket } from "./find-socket.js";
import { GrpcSocket } from "./grpc-socket.js";
import { KubeletProcess } from "./kubelet-settings.js";

export interface Sandbox {
  id: string;
  namespace: string;
  pod: string;
  /** For a static pod this is not its mirror pod's UID. */
  podUid: string;
  isReady: boolean;
  /** A static pod comes from a manifest on the node, so the API server may not know it. */
  isStatic: boolean;
}

export interface Container {
  id: string;
  name: string;
  state: (typeof STATES)[number] | "unknown";
  /** How many times kubelet has started it before. */
  attempt: number;
  sandbox: Sandbox;
}

/** The times are in ms since 1970, or 0. */
export interface ContainerDetails {
  startedAt: number;
  finishedAt: number;
  exitCode: number;
  reason: string;
  logPath: string;
}

export type StreamRequest =
  | { kind: "exec" | "attach"; containerId: string; command: string[]; stdio: Record<StdioFlag, boolean> }
  | { kind: "portforward"; sandboxId: string; ports: number[] };
type StdioFlag = "stdin" | "stdout" | "stderr" | "tty";

export interface Image {
  id: string;
  digests: string[];
}

const STATES = ["created", "running", "exited"] as const;
const CALL_TIMEOUT_MS = 10_000;
/** Kubelet's own limit. Stopping a sandbox waits for the network plugin. */
const STOP_TIMEOUT_MS = 120_000;

const numbered = (number: number): Field => ["", number];
const [ITEMS, ID, NAME, IMAGE, INFO] = [numbered(1), numbered(1), numbered(1), numbered(1), numbered(2)];
const REPO_DIGESTS = numbered(3);
const SANDBOX = { metadata: numbered(2), state: numbered(3), annotations: numbered(6) };
const SANDBOX_METADATA = { uid: numbered(2), namespace: numbered(3) };
const CONTAINER = { sandboxId: numbered(2), metadata: numbered(3), state: numbered(6) };
const [STATUS, ATTEMPT, STREAM_URL] = [numbered(1), numbered(2), numbered(1)];
const DETAILS = {
  startedAt: numbered(5),
  finishedAt: numbered(6),
  exitCode: numbered(7),
  reason: numbered(10),
  logPath: numbered(15),
};
const NETWORK = { status: numbered(5), ip: numbered(1), additionalIps: numbered(2) };

/** It connects at the first call, and looks for the socket again for each new connection. A failed call rejects. */
export class ContainerRuntime {
  readonly kubelet = new KubeletProcess();
  private readonly socket: GrpcSocket;

  /** `setting` is the value of `--cri-endpoint`. */
  constructor(setting: string) {
    this.socket = new GrpcSocket(() => findSocket(setting, this.kubelet));
  }

  /** Stopped sandboxes are listed too, until kubelet removes them. */
  async sandboxes(): Promise<Sandbox[]> {
    return (await this.call("RuntimeService/ListPodSandbox")).messages(ITEMS).map((sandbox) => {
      const metadata = sandbox.message(SANDBOX.metadata);
      return {
        id: sandbox.string(ID),
        namespace: metadata.string(SANDBOX_METADATA.namespace),
        pod: metadata.string(NAME),
        podUid: metadata.string(SANDBOX_METADATA.uid),
        isReady: !sandbox.integer(SANDBOX.state),
        isStatic: (sandbox.stringMap(SANDBOX.annotations).get("kubernetes.io/config.source") ?? "api") !== "api",
      };
    });
  }

  async containers(): Promise<Container[]> {
    // Containers are listed first, so that each one's sandbox is in the second list unless both are gone.
    const containers = (await this.call("RuntimeService/ListContainers")).messages(ITEMS);
    const sandboxes = new Map((await this.sandboxes()).map((sandbox) => [sandbox.id, sandbox]));
    return containers.flatMap((container) => {
      const sandbox = sandboxes.get(container.string(CONTAINER.sandboxId));
      const metadata = container.message(CONTAINER.metadata);
      const [name, attempt] = [metadata.string(NAME), metadata.integer(ATTEMPT) ?? 0];
      const state = STATES[container.integer(CONTAINER.state) ?? 0] ?? "unknown";
      return sandbox ? { id: container.string(ID), name, state, attempt, sandbox } : [];
    });
  }

  async containerDetails(id: string): Promise<ContainerDetails> {
    const status = (await this.call("RuntimeService/ContainerStatus", [field(1, id)])).message(STATUS);
    const timeAt = (nanoseconds: Field): number => Math.floor((status.integer(nanoseconds) ?? 0) / 1e6);
    return {
      startedAt: timeAt(DETAILS.startedAt),
      finishedAt: timeAt(DETAILS.finishedAt),
      exitCode: status.integer(DETAILS.exitCode) ?? 0,
      reason: status.string(DETAILS.reason),
      logPath: status.string(DETAILS.logPath),
    };
  }

  /** A sandbox on the host's network has none. */
  async sandboxAddresses(id: string): Promise<string[]> {
    const status = (await this.call("RuntimeService/PodSandboxStatus", [field(1, id)])).message(STATUS);
    const network = status.message(NETWORK.status);
    return [network, ...network.messages(NETWORK.additionalIps)].flatMap((each) => each.string(NETWORK.ip) || []);
  }

  /** The address at which the runtime's streaming server takes one upgrade for this stream. */
  async streamUrl(request: StreamRequest): Promise<string> {
    const [method, fields] = streamCall(request);
    return (await this.call(`RuntimeService/${method}`, fields)).string(STREAM_URL);
  }

  /** Kills the sandbox's containers and releases its address. Kubelet then starts the pod again, as after a reboot. */
  async stopSandbox(id: string): Promise<void> {
    await this.call("RuntimeService/StopPodSandbox", [field(1, id)], STOP_TIMEOUT_MS);
  }

  /** Sends the container its stop signal, and kills it after `graceSeconds`. */
  async stopContainer(id: string, graceSeconds: number): Promise<void> {
    const request = [field(1, id), integerField(2, graceSeconds)];
    await this.call("RuntimeService/StopContainer", request, graceSeconds * 1000 + STOP_TIMEOUT_MS);
  }

  /** Returns undefined if the image is not on the node. */
  async image(name: string): Promise<Image | undefined> {
    const image = (await this.call("ImageService/ImageStatus", [field(1, field(1, name))])).message(IMAGE);
    return image.string(ID) ? { id: image.string(ID), digests: image.strings(REPO_DIGESTS) } : undefined;
  }

  /** What `crictl info` prints, by section. Its form is the runtime's own, and so is that of the next two. */
  async info(): Promise<Record<"config" | "cniconfig", JsonObject>> {
    const answer = await this.call("RuntimeService/Status", [integerField(1, 1)]);
    return { config: infoIn(answer, "config"), cniconfig: infoIn(answer, "cniconfig") };
  }

  async sandboxInfo(id: string): Promise<JsonObject> {
    return infoIn(await this.call("RuntimeService/PodSandboxStatus", [field(1, id), integerField(2, 1)]), "info");
  }

  /** The result has the container's environment, which may hold Secret data. */
  async containerInfo(id: string): Promise<JsonObject> {
    return infoIn(await this.call("RuntimeService/ContainerStatus", [field(1, id), integerField(2, 1)]), "info");
  }

  private async call(method: string, request: Buffer[] = [], timeoutMs = CALL_TIMEOUT_MS): Promise<Editable> {
    return editable(await this.socket.call(`/runtime.v1.${method}`, Buffer.concat(request), timeoutMs), "protobuf");
  }
}

function streamCall(request: StreamRequest): [method: string, fields: Buffer[]] {
  if (request.kind === "portforward")
    return ["PortForward", [field(1, request.sandboxId), ...request.ports.map((port) => integerField(2, port))]];
  const flagsFrom = (first: number, flags: StdioFlag[]): Buffer[] =>
    flags.map((flag, index) => integerField(first + index, Number(request.stdio[flag])));
  const id = field(1, request.containerId);
  if (request.kind === "attach") return ["Attach", [id, ...flagsFrom(2, ["stdin", "tty", "stdout", "stderr"])]];
  const command = request.command.map((word) => field(2, word));
  return ["Exec", [id, ...command, ...flagsFrom(3, ["tty", "stdin", "stdout", "stderr"])]];
}

function infoIn(answer: Editable, section: string): JsonObject {
  try {
    return parseObject(Buffer.from(answer.stringMap(INFO).get(section) ?? "{}"));
  } catch {
    return {};
  }
}

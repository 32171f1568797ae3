/** Asks whether a peer's machine is there, by opening TCP connections. Its kernel answers, so no program need run. */
import { connect } from "node:net";
import { codeOf, type HostPort } from "../base/index.js";

/** What one round of probes has found. */
export type Finding =
  /** A pod on the peer accepted a connection at its listed address. */
  | "pod"
  /** The peer accepted or refused a connection at its own address. */
  | "machine"
  | "silence"
  /** This machine could not send a probe, as when it is out of file descriptors. */
  | "unknown";

type Outcome = "accepted" | "refused" | "silence" | "unknown";

/** The target that answered last is asked first, so a healthy peer costs one connection a round. */
const FIRST_TIMEOUT_MS = 250;
const TIMEOUT_MS = 750;
/** Bounds the open sockets. Later rounds try the other pods. */
const PODS_PER_ROUND = 4;
const UNREACHABLE = ["EHOSTUNREACH", "EHOSTDOWN", "ENETUNREACH", "ENETDOWN", "ETIMEDOUT"];

export interface ProbeTargets {
  address: string;
  /** The ports to try at that address, the best first. */
  ports(): number[];
  /** The TCP ports of the peer's ready endpoints. */
  endpoints(): Promise<HostPort[]>;
}

export class Prober {
  private lastAnswered: HostPort | undefined;
  private nextPod = 0;

  constructor(
    private readonly targets: ProbeTargets,
    private readonly tryTarget: typeof tryConnection = tryConnection,
  ) {}

  /** With `wantsPod`, the pods are tried even if the machine answers. */
  async round(wantsPod: boolean): Promise<Finding> {
    const { address: host, ports } = this.targets;
    const own = ports().map((port) => ({ host, port }));
    const first = wantsPod ? undefined : (this.lastAnswered ?? own[0]);
    const quick = first && (await this.probe(first, FIRST_TIMEOUT_MS));
    if (quick === "pod" || quick === "machine") return quick;

    const targets = [...own, ...(await this.somePods())];
    const findings = await Promise.all(targets.map((target) => this.probe(target, TIMEOUT_MS)));
    const answered = targets.find((_, index) => findings[index] === "machine" || findings[index] === "pod");
    this.lastAnswered = answered ?? this.lastAnswered;
    return (["pod", "machine", "unknown"] as const).find((finding) => findings.includes(finding)) ?? "silence";
  }

  private async probe(target: HostPort, timeoutMs: number): Promise<Finding> {
    const outcome = await this.tryTarget(target, timeoutMs);
    if (outcome === "silence" || outcome === "unknown") return outcome;
    if (target.host === this.targets.address) return "machine";
    // A router may refuse in the name of a pod whose machine is gone.
    return outcome === "accepted" ? "pod" : "silence";
  }

  private async somePods(): Promise<HostPort[]> {
    const all = await this.targets.endpoints();
    if (this.nextPod >= all.length) this.nextPod = 0;
    const some = [...all.slice(this.nextPod), ...all.slice(0, this.nextPod)].slice(0, PODS_PER_ROUND);
    this.nextPod += PODS_PER_ROUND;
    return some;
  }
}

/** Opens a connection, and closes it at once. */
export function tryConnection({ host, port }: HostPort, timeoutMs: number): Promise<Outcome> {
  return new Promise((resolve) => {
    const socket = connect({ host, port });
    let timer: NodeJS.Timeout | undefined;
    const end = (outcome: Outcome): void => {
      clearTimeout(timer);
      socket.destroy();
      resolve(outcome);
    };
    socket.on("connect", () => end("accepted"));
    socket.on("error", (error) => {
      const code = codeOf(error) ?? "";
      if (code === "ECONNREFUSED" || code === "ECONNRESET") end("refused");
      else end(UNREACHABLE.includes(code) ? "silence" : "unknown");
    });
    // Node sends the probe on the next tick, and runs timers before it reads sockets. With both steps here, an answer
    // that arrived while this process was stalled is read before the timeout counts.
    process.nextTick(() => {
      timer = setTimeout(() => setImmediate(end, "silence"), timeoutMs);
    });
  });
}

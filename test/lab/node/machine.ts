import { readdirSync, readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { Program, type ProgramOptions } from "../program.js";
import { CgroupSubtree } from "./cgroups.js";
import type { Network } from "./network.js";

const INIT_SCRIPT = fileURLToPath(new URL("init.sh", import.meta.url));
const NAMESPACES = ["--mount", "--pid", "--net", "--uts", "--ipc", "--cgroup"];

/** One boot of a node: namespaces and cgroups in which programs run, until the power goes. */
export class Machine {
  private constructor(
    readonly initPid: number,
    readonly unshare: Program,
    readonly cgroups: CgroupSubtree,
    readonly network: Network,
  ) {}

  static async boot(name: string, disk: string, network: Network): Promise<Machine> {
    const cgroups = new CgroupSubtree();
    const unshare = new Program("sh", [
      ...["-ec", `${cgroups.enter("top")}\nexec "$@"`, "sh"],
      ...["unshare", ...NAMESPACES, "--fork", "--mount-proc", "--kill-child", "--propagation=private"],
      ...["bash", INIT_SCRIPT, disk, name, cgroups.mounts],
    ]);
    await unshare.waitUntil(() => unshare.stdout.includes("booted"));
    const initPid = childOf(unshare.pid) as number;
    cgroups.adopt(unshare.pid);
    cgroups.adopt(initPid);
    cgroups.delegateControllers();
    await network.plugIn(initPid);
    return new Machine(initPid, unshare, cgroups, network);
  }

  /** Where the host finds a file of the node. */
  path(inside: string): string {
    return `/proc/${this.initPid}/root${inside}`;
  }

  /** A command line that runs `command` in the node. */
  wrap(command: string, args: string[]): [string, string[]] {
    const enter = ["nsenter", `--target=${this.initPid}`, ...NAMESPACES];
    return ["sh", ["-ec", `${this.cgroups.enter("system")}\nexec "$@"`, "sh", ...enter, command, ...args]];
  }

  spawn(command: string, args: string[], options?: ProgramOptions): Program {
    return new ProgramInNode(...this.wrap(command, args), options);
  }

  /** The cable goes first, so that nothing in the node gets a last word to the cloud. */
  async powerCut(): Promise<void> {
    await this.network.unplug();
    process.kill(this.initPid, "SIGKILL");
    await this.unshare.exited;
    await this.cgroups.remove();
  }
}

/** nsenter stays between us and the program, and passes no signal on. */
class ProgramInNode extends Program {
  override signal(signal: NodeJS.Signals): void {
    const pid = this.running ? childOf(this.pid) : undefined;
    try {
      if (pid) process.kill(pid, signal);
    } catch {
      // It has just ended by itself.
    }
    // nsenter stops when its child does.
    if (!pid || signal === "SIGCONT") super.signal(signal);
    else if (signal === "SIGKILL") super.signal("SIGCONT");
  }
}

function namespaceDepth(status: string): number {
  return /^NSpid:(.*)$/m.exec(status)?.[1].trim().split(/\s+/).length ?? 0;
}

/** The process's child in a deeper PID namespace. */
function childOf(parent: number): number | undefined {
  const ownDepth = namespaceDepth(readFileSync("/proc/self/status", "utf8"));
  for (const pid of readdirSync("/proc").filter((name) => /^\d+$/.test(name))) {
    const status = readIfPresent(`/proc/${pid}/status`) ?? "";
    if (status.includes(`\nPPid:\t${parent}\n`) && namespaceDepth(status) > ownDepth) return Number(pid);
  }
  return undefined;
}

/** Processes and containers come and go while they are being looked at. */
export function readIfPresent(file: string): string | undefined {
  try {
    return readFileSync(file, "utf8");
  } catch {
    return undefined;
  }
}

import { execFile } from "node:child_process";
import { codeOf } from "../../base/errors.js";

/** Longer than the hub's unit and kubelet's may take to stop and start. */
const COMMAND_LIMIT_MS = 300_000;

/** The node's service manager. */
export class Systemd {
  constructor(private readonly systemctl: string) {}

  async version(): Promise<number> {
    return Number(/^systemd (\d+)/.exec(await this.run("--version"))?.[1]);
  }

  async isRunning(unit: string): Promise<boolean> {
    return (await this.attempt(["is-active", unit])).ok;
  }

  async run(...args: string[]): Promise<string> {
    const { ok, output } = await this.attempt(args);
    if (!ok) throw new Error(`systemctl ${args.join(" ")} failed: ${output}`);
    return output;
  }

  /** The unit's state and the end of its log. */
  async describe(unit: string): Promise<string> {
    return (await this.attempt(["status", "--no-pager", "--full", "--lines=10", unit])).output;
  }

  private attempt(args: string[]): Promise<{ ok: boolean; output: string }> {
    return new Promise((resolve) => {
      execFile(this.systemctl, args, { timeout: COMMAND_LIMIT_MS }, (error, stdout, stderr) => {
        const unrun = codeOf(error) && `cannot run ${this.systemctl} (${codeOf(error)})`;
        resolve({ ok: !error, output: unrun || (stdout + stderr).trim() });
      });
    });
  }
}

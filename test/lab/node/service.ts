import type { Program, ProgramOptions } from "../program.js";
import type { Machine } from "./machine.js";

/** A program that a node starts at every boot. Nothing restarts it if it ends by itself. */
export class NodeService {
  #program: Program | undefined;
  #earlierLogs = "";

  constructor(
    readonly machine: () => Machine,
    readonly command: string,
    /** May be changed, for the next start. */
    public args: string[],
    readonly options?: ProgramOptions,
  ) {}

  get running(): boolean {
    return this.#program?.running ?? false;
  }

  /** All that it has printed, over all its starts. */
  get logs(): string {
    return this.#earlierLogs + (this.#program?.logs ?? "");
  }

  start(): void {
    if (this.running) return;
    this.#earlierLogs = this.logs;
    this.#program = this.machine().spawn(this.command, this.args, this.options);
  }

  /** Fails at once, with the end of the log, if the program ends first. */
  async waitUntil(ready: () => unknown, timeoutMs?: number): Promise<void> {
    if (!this.#program) throw new Error(`${this.command} was not started`);
    await this.#program.waitUntil(ready, timeoutMs);
  }

  signal(signal: NodeJS.Signals): void {
    this.#program?.signal(signal);
  }

  /** SIGKILL. */
  async kill(): Promise<void> {
    await this.#program?.kill();
  }

  /** SIGTERM. Resolves with the exit code. */
  async stop(): Promise<number | null> {
    return (await this.#program?.stop()) ?? null;
  }
}

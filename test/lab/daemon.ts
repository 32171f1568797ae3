import { Program, type ProgramOptions } from "./program.js";

/** A server that can be killed and started again with the same command line. */
export class Daemon {
  #program: Program | undefined;

  constructor(
    readonly command: string,
    readonly args: string[],
    readonly isReady: (logs: string) => unknown,
    readonly options: ProgramOptions = {},
  ) {}

  get pid(): number | undefined {
    return this.#program?.pid;
  }

  get running(): boolean {
    return this.#program?.running ?? false;
  }

  /** What the latest start has printed. */
  get logs(): string {
    return this.#program?.logs ?? "";
  }

  /** Resolves once the server is ready. Other `args` hold for this start alone. */
  async start(args = this.args): Promise<void> {
    if (this.running) return;
    const program = new Program(this.command, args, this.options);
    this.#program = program;
    await program.waitUntil(() => this.isReady(program.logs));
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

  /** Kills the server if it runs, and starts it again. */
  async restart(): Promise<void> {
    await this.kill();
    await this.start();
  }
}

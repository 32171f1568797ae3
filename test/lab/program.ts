import { spawn } from "node:child_process";
import { basename } from "node:path";
import type { Writable } from "node:stream";
import { until } from "./until.js";

export interface ProgramOptions {
  env?: Record<string, string | undefined>;
  cwd?: string;
  input?: string | Buffer;
  /** For a one-shot run: it is killed after this long. */
  timeoutMs?: number;
}

export interface Outcome {
  /** Null when a signal ended the program. */
  code: number | null;
  stdout: string;
  stderr: string;
}

/** Enough for any test to search, and a bound for a chatty server in a long run. */
const OUTPUT_LIMIT = 16 << 20;

/** A child that outlives SIGTERM this long is killed, and its exit code is null. */
const STOP_LIMIT_MS = 20_000;

/** Descriptor 3 closes when this process dies, even by SIGKILL; the subshell then kills the program. */
const TETHER = '(trap "" INT TERM HUP; read _ <&3 || kill -9 $$) >/dev/null 2>&1 & exec "$@" 3<&-';

/** A child process that cannot outlive this one. */
export class Program {
  readonly pid: number;
  readonly exited: Promise<number | null>;
  running = true;
  stdout = "";
  stderr = "";
  /** Both streams, as they came. */
  logs = "";
  readonly #child;
  readonly #name: string;

  constructor(command: string, args: string[], options: ProgramOptions = {}) {
    this.#name = basename(command);
    const child = spawn("/bin/sh", ["-c", TETHER, "sh", command, ...args], {
      env: { ...process.env, ...options.env },
      cwd: options.cwd,
      stdio: ["pipe", "pipe", "pipe", "pipe"],
    });
    this.#child = child;
    this.pid = child.pid as number;
    child.stdin.on("error", () => {}).end(options.input);
    for (const stream of ["stdout", "stderr"] as const) {
      child[stream].setEncoding("utf8").on("data", (text: string) => {
        this[stream] = bounded(this[stream] + text);
        this.logs = bounded(this.logs + text);
      });
    }
    const tether = (child.stdio[3] as Writable).on("error", () => {});
    child.once("exit", () => tether.end("\n"));
    this.exited = new Promise((resolve) =>
      child.once("close", (code) => {
        this.running = false;
        resolve(code);
      }),
    );
  }

  signal(signal: NodeJS.Signals): void {
    this.#child.kill(signal);
  }

  async kill(): Promise<void> {
    this.signal("SIGKILL");
    await this.exited;
  }

  /** SIGTERM. Resolves with the exit code. */
  async stop(): Promise<number | null> {
    this.signal("SIGTERM");
    const timer = setTimeout(() => this.signal("SIGKILL"), STOP_LIMIT_MS);
    return this.exited.finally(() => clearTimeout(timer));
  }

  /** Waits for `ready`. If the program ends or is too slow, fails with the end of its log. */
  async waitUntil(ready: () => unknown, timeoutMs = 90_000): Promise<void> {
    try {
      await until(async () => !this.running || (await ready()), `${this.#name} to be ready`, timeoutMs);
      if (!this.running) throw new Error(`${this.#name} ended with code ${await this.exited}`);
    } catch (error) {
      await this.kill();
      throw new Error(`${(error as Error).message}:\n${this.logs.slice(-3000)}`, { cause: (error as Error).cause });
    }
  }
}

function bounded(text: string): string {
  return text.length > OUTPUT_LIMIT ? text.slice(-OUTPUT_LIMIT / 2) : text;
}

/** Runs a program to its end. A failure is an outcome, not an exception. */
export async function run(command: string, args: string[], options: ProgramOptions = {}): Promise<Outcome> {
  const program = new Program(command, args, options);
  const timer = setTimeout(() => program.signal("SIGKILL"), options.timeoutMs ?? 60_000);
  const code = await program.exited;
  clearTimeout(timer);
  return { code, stdout: program.stdout, stderr: program.stderr };
}

/** Runs a program that has to succeed, and resolves with its output. */
export async function mustRun(command: string, args: string[], options: ProgramOptions = {}): Promise<string> {
  const { code, stdout, stderr } = await run(command, args, options);
  if (code !== 0) throw new Error(`${command} ${args.join(" ")} ended with code ${code}:\n${stderr || stdout}`);
  return stdout;
}

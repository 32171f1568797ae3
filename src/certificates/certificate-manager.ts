import { Backoff, type Emitter, messageOf, type Problem, type Problems, sleep, sleepUntil } from "../base/index.js";
import { LinkError } from "../cloud/index.js";

export interface Attempt {
  signal: AbortSignal;
  /** Says what is being waited for. */
  report(problem: Problem): void;
}

/** One way to get a certificate. It is given up as soon as the plan has another `id`. */
export interface Job {
  id: string;
  run(attempt: Attempt): Promise<void>;
}

/** A failure that can be put to the operator as it is. */
export class Setback extends Error {
  constructor(readonly problem: Problem) {
    super(problem.message);
  }
}

export interface Planner {
  kind: "client" | "serving";
  /** Reads the files again. */
  refresh(): Promise<void>;
  /** What to do now, if anything. */
  plan(): Job | undefined;
  /** What to report while no job has anything to say. */
  idleProblem(): Problem | undefined;
  renewAt(): number;
  /** After these the plan may differ. */
  events: Pick<Emitter, "next">[];
}

/** Polling sees swapped symbolic links, which file events miss, and a clock that is set. The files are tiny. */
const REREAD_MS = 3_000;
/** A dead link costs nothing to try. */
const LINK_RETRY_MS = { first: 1_000, max: 15_000 };
/** A refusal lasts until someone acts, and each try may cost TLS handshakes. */
const REFUSAL_RETRY_MS = { first: 2_000, max: 600_000 };
/** Between certificates, where a new one never satisfies, as with a wrong clock. */
const REISSUE_MS = { first: 10_000, max: 3_600_000 };

/** Keeps one certificate current, by running the job that its planner names. */
export class CertificateManager {
  private running: { id: string; stop: AbortController; done: Promise<void> } | undefined;
  private jobProblem: Problem | undefined;
  private shownCode: string | undefined;
  private readonly reissue = new Backoff(REISSUE_MS.first, REISSUE_MS.max);
  private restUntil = 0;

  constructor(
    private readonly planner: Planner,
    private readonly problems: Problems,
  ) {}

  async run(signal: AbortSignal): Promise<void> {
    const { planner } = this;
    try {
      while (!signal.aborted) {
        await planner.refresh();
        while (this.running && this.running.id !== planner.plan()?.id) await this.endJob();
        const job = planner.plan();
        const rests = performance.now() < this.restUntil;
        if (!job && !rests) this.reissue.reset();
        if (job && !rests && !this.running) this.startJob(job);
        this.show();
        const dueInMs = planner.renewAt() - Date.now();
        await sleepUntil(dueInMs > 0 ? Math.min(dueInMs, REREAD_MS) : REREAD_MS, planner.events, signal);
      }
    } finally {
      await this.endJob();
    }
  }

  private startJob(job: Job): void {
    const stop = new AbortController();
    this.running = { id: job.id, stop, done: this.persist(job, stop.signal) };
  }

  private async endJob(): Promise<void> {
    this.running?.stop.abort();
    await this.running?.done;
    this.running = this.jobProblem = undefined;
  }

  private async persist(job: Job, signal: AbortSignal): Promise<void> {
    const linkRetry = new Backoff(LINK_RETRY_MS.first, LINK_RETRY_MS.max);
    const refusalRetry = new Backoff(REFUSAL_RETRY_MS.first, REFUSAL_RETRY_MS.max);
    const report = (problem: Problem): void => {
      this.jobProblem = problem;
      this.show();
    };
    while (!signal.aborted) {
      try {
        await job.run({ signal, report });
        this.restUntil = performance.now() + this.reissue.nextMs();
        this.running = this.jobProblem = undefined;
        return this.show();
      } catch (error) {
        if (signal.aborted) return;
        report(this.problemOf(error));
        const isCheap = error instanceof LinkError && error.failure !== "tls" && error.failure !== "unauthorized";
        await sleep((isCheap ? linkRetry : refusalRetry).nextMs(), signal);
      }
    }
  }

  private problemOf(error: unknown): Problem {
    if (error instanceof Setback) return error.problem;
    const { kind } = this.planner;
    return {
      code: `${kind}-certificate-failed`,
      message: `cannot get a ${kind} certificate: ${messageOf(error)}`,
      hint: `check ${error instanceof LinkError ? "the link and --server-addr" : "the API server, and that --root-dir can be written"}; the hub keeps trying`,
      // The link's own line names the outage.
      waiting: error instanceof LinkError && error.failure !== "tls" && error.failure !== "unauthorized",
    };
  }

  private show(): void {
    const problem = this.jobProblem ?? this.planner.idleProblem();
    this.problems.replace(this.shownCode, problem);
    this.shownCode = problem?.code;
  }
}

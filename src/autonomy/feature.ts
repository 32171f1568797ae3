import { auth } from "../auth/index.js";
import { type Metrics, type PublicProblem, publicProblem, USER_AGENT } from "../base/index.js";
import type { Feature, Hub } from "../proxy/index.js";
import { Autonomy } from "./autonomy.js";
import { REASONS } from "./names.js";
import type { ReadinessIssue } from "./readiness-issues.js";

export interface AutonomyApi {
  /** Checks the disk again, and fetches what is missing at once. */
  check(signal: AbortSignal): Promise<void>;
  status(): AutonomyStatus;
}

export interface AutonomyStatus {
  enabled: boolean;
  ready: boolean;
  problems: (PublicProblem<Omit<ReadinessIssue, "severity">> & { blocking: boolean })[];
}

export function create(hub: Hub): Feature<AutonomyApi> {
  const autonomy = new Autonomy({ ...hub, tokens: hub.use(auth).issuedTokens, userAgent: USER_AGENT });
  hub.cache.isUsedByPods = (query) => autonomy.isRequired(query);
  addMetrics(hub.metrics, autonomy);
  const status = (): AutonomyStatus => ({
    enabled: autonomy.isEnabled,
    ready: autonomy.isReady,
    problems: autonomy.issues.map(({ severity, ...problem }) => ({
      ...publicProblem(problem),
      blocking: severity !== "warning",
    })),
  });
  return {
    middleware: [autonomy.reporter.middleware],
    status: { autonomy: status },
    tasks: {
      autonomy: (signal) => autonomy.run(signal),
      "autonomy's Node": (signal) => autonomy.followNode(signal),
      "autonomy's pods": (signal) => autonomy.followPods(signal),
      "tokens after a reset": (signal) => autonomy.followResets(signal),
    },
    api: { check: (signal) => autonomy.check(signal), status },
  };
}

function addMetrics(metrics: Metrics, autonomy: Autonomy): void {
  const { reporter, prefetcher, sweeper } = autonomy;
  const each = (label: string, counts: Record<string, number>): [Record<string, string>, number][] =>
    Object.entries(counts).map(([value, count]) => [{ [label]: value }, count]);
  metrics.gauge(
    "edgehub_autonomy_condition",
    "1 for the status of the Node's Autonomy condition.",
    () => Object.keys(REASONS).map((status) => [{ status }, Number(status === reporter.status)]),
    ["status"],
  );
  metrics.gauge(
    "edgehub_autonomy_problems",
    "Problems that the readiness check has found.",
    () => {
      const counts: Record<string, number> = {};
      for (const { code } of autonomy.issues) counts[code] = (counts[code] ?? 0) + 1;
      return each("code", counts);
    },
    ["code"],
  );
  metrics.counter(
    "edgehub_autonomy_fetches_total",
    "Fetches of what a reboot needs and the disk lacked.",
    () => each("result", prefetcher.fetches),
    ["result"],
  );
  metrics.counter(
    "edgehub_autonomy_condition_writes_total",
    "Changes of the condition, by whose patch carried them.",
    () => each("by", reporter.writes),
    ["by"],
  );
  metrics.counter(
    "edgehub_autonomy_swept_total",
    "Views and tokens given up because their pods have left.",
    () => sweeper.removed,
  );
}

import { auth } from "../auth/index.js";
import { type Metrics, type PublicProblem, publicProblem, USER_AGENT } from "../base/index.js";
import { certificates } from "../certificates/index.js";
import { overlay, type overlayFlags } from "../overlay/index.js";
import { podNetwork } from "../pod-network/index.js";
import { type Feature, type Hub, jsonReply } from "../proxy/index.js";
import { API_USER_BOUNDS, ApiUsers } from "./api-users.js";
import { type AddedCheck, Autonomy } from "./autonomy.js";
import type { autonomyFlags } from "./flags.js";
import { REASONS } from "./names.js";
import type { ReadinessIssue } from "./readiness-issues.js";

export interface AutonomyApi {
  /** Checks the disk and the node again, and fetches what is missing at once. */
  check(signal: AbortSignal): Promise<void>;
  status(): AutonomyStatus;
  /** The pods that read the API, or may, and would get no answer offline. It works with autonomy off too. */
  apiClients(): Promise<ApiClient[]>;
  /** Lets a later feature name obstacles of its own. */
  addCheck(check: AddedCheck): void;
}

type PublicIssue = PublicProblem & { pod?: string | undefined };

/** One that is not `blocking` is a check that could not be made. */
export type ApiClient = PublicIssue & Pick<ReadinessIssue, "restart"> & { blocking: boolean };

export interface AutonomyStatus {
  enabled: boolean;
  ready: boolean;
  problems: (PublicIssue & { blocking: boolean })[];
  /** The checks that could not be made. It is left out if there are none. */
  unchecked?: PublicIssue[];
}

/** No certificate can be renewed offline, so the first to expire limits an outage. */
export interface OutageLimit {
  until: string;
  certificate: string;
  effect: string;
}

export function create(hub: Hub<typeof autonomyFlags & typeof overlayFlags>): Feature<AutonomyApi> {
  const apiUsers = new ApiUsers(hub.storage.table("api-users-v1", "essential", API_USER_BOUNDS));
  const autonomy = new Autonomy({
    ...hub,
    apiUsers,
    tokens: hub.use(auth).issuedTokens,
    podPort: hub.use(podNetwork),
    overlay: hub.use(overlay),
    userAgent: USER_AGENT,
  });
  hub.cache.isUsedByPods = (query) => autonomy.isRequired(query);
  addMetrics(hub.metrics, autonomy);
  const publicIssue = ({ code, pod, message, hint }: ReadinessIssue): PublicIssue =>
    publicProblem({ code, pod, message, hint });
  const status = (): AutonomyStatus => {
    const unchecked = autonomy.issues.filter(({ severity }) => severity === "unchecked").map(publicIssue);
    const problems = autonomy.issues
      .filter(({ severity }) => severity !== "unchecked")
      .map((issue) => ({ ...publicIssue(issue), blocking: issue.severity !== "warning" }));
    return {
      enabled: autonomy.isEnabled,
      ready: autonomy.isReady,
      problems,
      ...(unchecked.length > 0 && { unchecked }),
    };
  };
  const apiClients = async (): Promise<ApiClient[]> =>
    (await autonomy.apiClients()).map((issue) => ({
      ...publicIssue(issue),
      blocking: issue.severity === "blocking",
      restart: issue.restart,
    }));
  const outageLimit = (): OutageLimit | undefined => {
    const [first] = hub.use(certificates).expiries();
    return first && { until: new Date(first.at).toISOString(), certificate: first.kind, effect: first.effect };
  };
  return {
    middleware: [autonomy.reporter.middleware, apiUsers.middleware],
    routes: { "GET /v1/api-clients": async () => jsonReply(await apiClients()) },
    status: { autonomy: status, outageLimit },
    tasks: {
      autonomy: (signal) => autonomy.run(signal),
      "autonomy's Node": (signal) => autonomy.followNode(signal),
      "autonomy's pods": (signal) => autonomy.followPods(signal),
      "autonomy's node checks": (signal) => autonomy.nodeChecks.run(signal),
      "tokens after a reset": (signal) => autonomy.followResets(signal),
    },
    api: {
      check: (signal) => autonomy.check(signal),
      status,
      apiClients,
      addCheck: (check) => void autonomy.addedChecks.push(check),
    },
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
  metrics.gauge(
    "edgehub_autonomy_node_check_timestamp_seconds",
    "When the readiness check last looked at the node's images, API clients and network plugin.",
    () => autonomy.nodeChecks.checkedAt / 1000,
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

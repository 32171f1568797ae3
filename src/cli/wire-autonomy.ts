import { REASONS } from "../autonomy/names.js";
import { Autonomy } from "../autonomy/node/autonomy.js";
import { KUBELET } from "../autonomy/node/own-view.js";
import type { Hub } from "./hub.js";
import { USER_AGENT } from "./version.js";

export function wireAutonomy(hub: Hub): Pick<Autonomy, "check"> {
  const { nodeName, cloud, cache, passing, storage, tokens, exclusions, runtime, metrics } = hub;
  const autonomy = new Autonomy({
    nodeName,
    cloud,
    cache,
    passing,
    storage,
    tokens,
    isExcluded: (type, subresource) => exclusions.hasClient(KUBELET) || exclusions.hasResource(type, subresource),
    userAgent: USER_AGENT,
    log: runtime.log,
    problems: runtime.problems,
  });
  const { reporter, gaps, sweeper } = autonomy;
  runtime.start("autonomy", (signal) => autonomy.run(signal));
  runtime.start("tokens after a reset", (signal) => autonomy.followResets(signal));
  runtime.start("autonomy's Node", (signal) => autonomy.followNode(signal));
  runtime.start("autonomy's pods", (signal) => autonomy.followPods(signal));
  cache.isUsedByPods = (query) => autonomy.needs(query);
  hub.hooks.push(reporter);
  hub.status.set("autonomy", () => ({
    enabled: autonomy.isEnabled,
    ready: autonomy.isReady,
    problems: autonomy.obstacles.map(({ weight, ...problem }) => ({ ...problem, blocking: weight !== "warning" })),
  }));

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
      for (const { code } of autonomy.obstacles) counts[code] = (counts[code] ?? 0) + 1;
      return each("code", counts);
    },
    ["code"],
  );
  metrics.counter(
    "edgehub_autonomy_fetches_total",
    "Fetches of what a reboot needs and the disk lacked.",
    () => each("result", gaps.fetches),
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
  return autonomy;
}

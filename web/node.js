/** The view of one node and its pods. */
import { call } from "./api.js";
import { el, section, set, table } from "./dom.js";
import { age, chip, count, meter, nothing, quiet, size } from "./parts.js";
import { link } from "./route.js";
import { timeline } from "./timeline.js";

/** @typedef {import("../src/fleet-api/responses.js").NodeView} NodeView */
/** @typedef {import("./dom.js").Child} Child */

/**
 * @param {import("./route.js").Route} route
 * @param {string} name
 */
export async function nodeView(route, name) {
  /** @type {NodeView} */
  const node = await call(`nodes/${encodeURIComponent(name)}`);
  const outages = await timeline(route, { fieldSelector: `name=${node.name}` });
  const isSilent = node.state === "unknown";
  /** @type {(action: string, text: string) => HTMLElement} */
  const button = (action, text) => set(el("button", text), { type: "button", "data-action": action });
  const actions = isSilent
    ? [button("retire", "Retire")]
    : [button("snapshot", "Refresh"), button("check", "Check readiness")];
  const back = link("a.back", { node: undefined }, route.workload ?? "Fleet");
  return [
    el("div.title", back, el("h1", name), chip(node.state), el("div.actions", actions)),
    isSilent && el("p.stale", `Last seen ${age(node.lastSeen)} ago. All below is as of then.`),
    problems(node),
    el("div.pair", statusSection(node), outages),
    pods(node),
  ];
}

/** @param {NodeView} node */
function problems({ status: { autonomy, hub, runtime } }) {
  const entries = [
    ...runtime.differences.map(({ message, since }) => el("li.bad", message, quiet(`For ${age(since)}`))),
    ...[...autonomy.problems, ...hub.problems].map(({ message, cure, warning }) =>
      el(warning ? "li.warn" : "li.bad", message, quiet(cure)),
    ),
  ];
  return entries.length > 0 && section("Problems", "", el("ul.problems", entries));
}

/** @param {NodeView} node */
function statusSection({ state, reboot, status: { cloud, pool, runtime, cache, resources, hub, node } }) {
  const { voters = [], survivesOneLoss, reason } = pool;
  const isSilent = state === "unknown";
  const link = isSilent ? `was ${cloud.state}` : [chip(cloud.state), ` for ${age(cloud.since)}`];
  /** @type {Record<string, Child | Child[]>} */
  const rows = {
    Link: [link, cloud.cause && ` (${cloud.cause})`].flat(),
    Pool: pool.name ? [poolLink(pool.name), quiet(roleOf(pool))] : quiet("none"),
    ...(voters.length > 0 && {
      Voters: voters.flatMap((voter) => [`${voter.name} `, chip(isSilent ? "unknown" : voter.state), " "]),
    }),
    ...(survivesOneLoss && {
      "Survives one loss": isSilent ? chip("unknown") : [chip(survivesOneLoss), quiet(` ${reason}`)],
    }),
    "Offline reboot": chip(reboot),
    Runtime: [chip(isSilent ? "unknown" : runtime.state), quiet(` ${runtime.detail}`)],
    Cache: `${count(cache.objects, "object")} in ${count(cache.views, "view")}, ${size(cache.bytes)}`,
    CPU: [meter(resources.cpuPercent), quiet(` of ${count(resources.cpus, "core")}`)],
    Memory: [meter(resources.memoryPercent), quiet(` of ${size(resources.memoryBytes)}`)],
    Disk:
      resources.diskBytes > 0 ? [meter(resources.diskPercent), quiet(` of ${size(resources.diskBytes)}`)] : "unknown",
    Versions: `hub ${hub.version}${node.kubeletVersion && `, kubelet ${node.kubeletVersion}`}`,
    Labels: Object.entries(node.labels).map(([key, value]) => el("code.label", `${key}=${value}`)),
  };
  return section(
    "Status",
    "",
    el(
      "dl",
      Object.entries(rows).flatMap(([name, value]) => [el("dt", name), el("dd", value)]),
    ),
  );
}

/** @param {NodeView["status"]["pool"]} pool */
function roleOf({ role, leader }) {
  if (role === "follower") return leader ? `, following ${leader}` : ", joined, with no uplink leader";
  return role && `, ${role}`;
}

/** @param {string} pool */
const poolLink = (pool) => link("a", { pool, node: undefined, workload: undefined }, pool);

/** @param {NodeView} node */
function pods({ pods = [], podCounts, status }) {
  const rows = pods
    .toSorted((a, b) => `${a.namespace}/${a.name}`.localeCompare(`${b.namespace}/${b.name}`))
    .map(({ namespace, name, owner, revision, phase, ready }) => {
      const hasEnded = ["Succeeded", "Failed", "Terminating"].includes(phase);
      const workload = { workload: `${namespace}/${owner}`, node: undefined };
      return [
        [quiet(`${namespace}/`), name],
        owner && (hasEnded ? owner : link("a", workload, owner)),
        el("code", revision),
        phase,
        !hasEnded && chip(podCounts.unknown > 0 ? "unknown" : ready ? "ready" : "not-ready"),
      ];
    });
  const none = nothing(status.hub.podsKnown ? "None." : "The hub has no list of its pods.");
  return section("Pods", "", rows.length > 0 ? table(["Pod", "Owner", "Revision", "Phase", "Readiness"], rows) : none);
}

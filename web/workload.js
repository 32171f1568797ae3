/** The view of one workload's rollout and its pods. */
import { call } from "./api.js";
import { el, section, table } from "./dom.js";
import { bar, chip, count, figure, filters, more, quiet } from "./parts.js";
import { link, nodeLink, selectionOf } from "./route.js";

/** @typedef {import("../src/fleet-api/responses.js").PodList} PodList */

const PODS = { default: 50, max: 1_000 };

export const rolloutLegend = () => el("p.legend", ["ready", "not-ready", "old", "unknown"].map(chip));

/** @param {PodList["workload"]} workload */
export function rolloutBar({ pods, ready, unknown, delivered, revisions }) {
  const notReady = delivered - ready - (revisions[0]?.pods.unknown ?? 0);
  return bar(Object.entries({ ready, "not-ready": notReady, old: pods - ready - notReady - unknown, unknown }));
}

/**
 * @param {import("./route.js").Route} route
 * @param {string} name
 */
export async function workloadView(route, name) {
  const limit = String(route.all === "pods" ? PODS.max : PODS.default);
  /** @type {PodList} */
  const { workload, items, total } = await call(`workloads/${encodeURIComponent(name)}`, {
    ...selectionOf(route),
    limit,
  });
  const revisions = workload.revisions.map(({ name: revision, pods }, index) => [
    [el("code", revision || "none"), index === 0 && quiet(" newest")],
    ...[pods.total, pods.ready, pods.unknown].map(figure),
  ]);
  const pods = items.map(({ node, pool, standing, pod }) => [
    pod.name,
    nodeLink(node),
    pool,
    el("code", pod.revision),
    pod.phase,
    chip(standing),
  ]);
  return [
    el("div.title", link("a.back", { workload: undefined }, "Fleet"), el("h1", name)),
    filters(route),
    section(
      "Rollout",
      workload.summary,
      rolloutBar(workload),
      rolloutLegend(),
      table(["Revision", "Pods", "Ready", "Unknown"], revisions),
    ),
    section(
      "Pods",
      `${count(total, "pod")}, those that hold it up first`,
      table(["Pod", "Node", "Pool", "Revision", "Phase", "Standing"], pods),
      more(items.length, total, "pods", route),
    ),
  ];
}

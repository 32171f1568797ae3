import { autonomySpecOf, CONDITION_TYPE, STATUS_LABEL } from "../autonomy/index.js";
import { DRILL_ANNOTATION } from "../drill/index.js";
import { keyOf } from "../kube/index.js";
import { everyOf, TYPES } from "../node/index.js";
import { canonicalAddresses } from "./addresses.js";
import type { IndexSpec } from "./object-index.js";
import type { Taint } from "./tolerations.js";

interface NodeJson {
  metadata: { annotations?: Record<string, string>; labels?: Record<string, string> };
  spec?: { taints?: Taint[] };
  status?: { conditions?: { type: string; status: string }[]; addresses?: { type: string; address: string }[] };
}

export interface NodeSummary {
  /** How long its pods stay through an outage. Undefined while autonomy is off. */
  autonomySeconds: number | undefined;
  /** The status of the `Autonomy` condition. */
  condition: string | undefined;
  label: string | undefined;
  /** The taints are kept complete, because they are written back. */
  taints: Taint[];
  addresses: string[];
  /** When its drill ends, in ms since 1970. It is 0 with no drill. */
  drillUntil: number;
}

export const NODES: IndexSpec<NodeJson, NodeSummary> = {
  query: everyOf(TYPES.Node),
  representation: "json",
  summarize({ metadata, spec, status }) {
    const autonomySpec = autonomySpecOf(metadata);
    return {
      autonomySeconds: autonomySpec.kind === "on" ? (autonomySpec.seconds ?? Infinity) : undefined,
      condition: status?.conditions?.find(({ type }) => type === CONDITION_TYPE)?.status,
      label: metadata.labels?.[STATUS_LABEL],
      drillUntil: Date.parse(metadata.annotations?.[DRILL_ANNOTATION] ?? "") || 0,
      taints: spec?.taints ?? [],
      addresses: canonicalAddresses((status?.addresses ?? []).map(({ address }) => address)),
    };
  },
};

export function nodeKey(name: string): string {
  return keyOf({ namespace: "", name });
}

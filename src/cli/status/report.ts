/** The hub's status as `edgehub status` reads it. The hub may be another release, so most fields are optional. */
import type { OutageLimit } from "../../autonomy/index.js";
import type { PublicProblem } from "../../base/index.js";
import type { LinkUsage } from "../../link-usage/index.js";
import type { Traffic } from "../../operations/index.js";
import type { SiteApiStatus } from "../../site-api/index.js";
import type { OutageSections } from "./outages.js";
import type { PoolSections } from "./pool.js";

export interface CertificateStatus {
  expires: string | null;
  renews: string | null;
  pendingRequest: string | null;
}

export interface OverlaidPod {
  namespace: string;
  name: string;
  node?: string;
  addresses?: string[];
  ready?: boolean;
}

type ReadinessEntry = PublicProblem & { pod?: string; blocking?: boolean };

export interface Report extends OutageSections, PoolSections {
  node: string;
  version?: string;
  cloud: {
    state: string;
    since: string;
    cause?: string;
    detail?: string;
    leader?: string;
    servers?: { url: string; healthy: boolean }[];
  };
  autonomy?: { enabled: boolean; ready: boolean; problems: ReadinessEntry[]; unchecked?: ReadinessEntry[] };
  siteApi?: SiteApiStatus;
  outageLimit?: OutageLimit;
  journal?: { pending: number; events: number };
  cache?: { views: number; objects: number; bytes: number };
  encryption?: { key: string | null };
  certificates?: Record<string, CertificateStatus>;
  problems?: PublicProblem[];
  overlay?: { pods?: OverlaidPod[] };
  runtime?: { state: string; detail?: string; differences?: { message: string; since: string }[] };
  collector?: { address: string; state: string; since: string; through?: string; detail?: string };
  gateway?: {
    address: string;
    state: string;
    since: string;
    detail?: string;
    plainBytes?: number;
    codedBytes?: number;
  };
  tunnel?: { state: string; open: number };
  linkUsage?: LinkUsage;
  /** Link traffic by client since the hub started, largest first. */
  traffic?: Traffic[];
}

export const EXIT = { well: 0, noHub: 1, linkDown: 2, needsAttention: 3 } as const;

export function exitCodeOf({ cloud, autonomy, problems = [] }: Report): number {
  const wouldNotSurvive = autonomy?.enabled ? !autonomy.ready : autonomy?.problems.some(({ blocking }) => blocking);
  if (wouldNotSurvive || problems.some(({ waiting }) => !waiting)) return EXIT.needsAttention;
  return cloud.state === "online" ? EXIT.well : EXIT.linkDown;
}

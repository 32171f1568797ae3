/** What the commands and the hub agree on. Issued certificates depend on these names, so they must not change. */
import type { KeyPair } from "../certificates/index.js";

export const ROLES = ["view", "operate"] as const;
export type Role = (typeof ROLES)[number];
/** A certificate has its user as the common name, this and its role as the organization, and its pool as the unit. */
export const ROLE_PREFIX = "edgehub:site:";
/** On the hubs' settings ConfigMap: the certificate of the CA that signs technicians' certificates. */
export const CA_ANNOTATION = "edgehub.io/site-api-ca";
/** Asked for this name, a hub shows the certificate that root's kubeconfig trusts. */
export const ROOT_SERVER_NAME = "localhost";
/** Every hub's serving certificate has this name. */
export const POOL_SERVER_NAME = "kubernetes";

/** Root posts a new self-signed `KeyPair` here. The hub keeps the first that it gets, and answers with `RootAccess`. */
export const AUTHORITY_PATH = "/v1/site-api/authority";
/** Root posts a `RestartRequest` here, and gets a `Restarted`. */
export const RESTART_PATH = "/v1/site-api/restart";

export interface RootAccess {
  authority: KeyPair;
  node: string;
  port: number;
}

export interface RestartRequest {
  namespace: string;
  name: string;
  force: boolean;
}

export interface Restarted {
  node: string;
  /** False if the hub stopped waiting for kubelet. */
  isRunning: boolean;
  message: string;
}

/** The section `siteApi` of the status. */
export interface SiteApiStatus {
  port: number;
  /** The addresses that it listens on. */
  addresses: string[];
  /** Why one is missing. */
  error?: string | undefined;
  /** The pool whose technicians it accepts, once it has their CA and a serving certificate. */
  technicians?: string | undefined;
}

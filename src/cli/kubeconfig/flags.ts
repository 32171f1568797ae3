import { type Flag, flag, type Settings } from "../../base/index.js";
import { filterFlags } from "../../filters/index.js";
import { isLabelValue } from "../../kube/index.js";
import { ROLES, siteApiFlags } from "../../site-api/index.js";
import { hubAddressFlags } from "../request-hub.js";

/** A certificate cannot be revoked during an outage, so none lasts longer than this. */
const MAX_VALID_MS = 366 * 24 * 3_600_000;
/** X.509 allows 64 characters. */
const USER = /^(?!system:|root$)[\p{L}\p{N}][\p{L}\p{M}\p{N} @.+_':-]{0,63}$/u;

function checked<Value>(base: Flag<Value>, expects: string, isValid: (value: Value) => boolean): Flag<Value> {
  return {
    ...base,
    expects,
    parse(text) {
      const value = base.parse(text.trim());
      return value !== undefined && isValid(value) ? value : undefined;
    },
  };
}

const valid = flag.duration("How long the kubeconfig works.", "720h");

export const kubeconfigFlags = {
  ...hubAddressFlags,
  valid: checked(valid, "a duration from 1s to 8784h, such as 720h", (ms) => ms >= 1000 && ms <= MAX_VALID_MS),
  pool: checked(flag.text("NAME", "Make a technician's kubeconfig, for this pool."), "a pool's name", isLabelValue),
  user: checked(
    flag.text("NAME", "The technician, as logs and Events will name her."),
    "a name or an e-mail address of up to 64 characters, other than root or system:...",
    (name) => name === "" || USER.test(name),
  ),
  role: flag.choice(
    "With view she reads objects and logs. With operate she can also exec, port-forward and restart.",
    ...ROLES,
  ),
  kubeconfig: flag.text("FILE", "An administrator's kubeconfig for the cloud, with a certificate or a token."),
  server: checked(
    flag.text("URL", "A member's site API. By default each Node with the pool's label gets a context."),
    "an address such as https://192.168.1.10:10270",
    (url) => url === "" || (url.startsWith("https://") && URL.canParse(url)),
  ),
  "site-port": { ...siteApiFlags["site-port"], help: "The members' --site-port." },
  namespace: { ...filterFlags.namespace, help: "The hubs' --namespace, which also keeps the technicians' CA." },
};

export const TECHNICIAN_FLAGS = ["user", "role", "kubeconfig", "server"];

export type KubeconfigSettings = Settings<typeof kubeconfigFlags>;

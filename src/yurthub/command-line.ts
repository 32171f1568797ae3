/** Translates YurtHub's command line into ours before it is parsed. The manual lists the same flags. */
import { InputError } from "../base/index.js";

export interface Translated {
  args: string[];
  /** Each flag that was ignored, with the reason. */
  ignored: Map<string, string>;
}

/** YurtHub's flags that have no meaning here. As in Go, a switch takes a value only after `=`. */
const IGNORED_GROUPS: { reason: string; withValue?: string[]; switches?: string[] }[] = [
  {
    reason: "logs are JSON lines on stderr; see --log-level",
    withValue:
      "v vmodule log-backtrace-at log-dir log-file log-file-max-size log-flush-frequency stderrthreshold".split(" "),
    switches: "add-dir-header alsologtostderr logtostderr one-output skip-headers skip-log-headers".split(" "),
  },
  {
    reason: "the link is judged by its traffic, and kubelet renews its own Lease",
    withValue: [
      "heartbeat-interval-seconds",
      "heartbeat-timeout-seconds",
      "heartbeat-failed-retry",
      "heartbeat-healthy-threshold",
      "kubelet-health-grace-period",
    ],
  },
  { reason: "a watch with no timeout lasts 30 to 60 minutes", withValue: ["min-request-timeout"] },
  { reason: "the cache is bounded by --max-cache-size", withValue: ["gc-frequency"] },
  {
    reason: "a pool's members are found by their Nodes' label",
    switches: ["enable-node-pool", "enable-pool-service-topology"],
  },
  {
    reason: "a pool shares its views and elects its leader in etcd",
    withValue: [
      "multiplexer-port",
      "coordinator-server-addr",
      "leader-elect-lease-duration",
      "leader-elect-renew-deadline",
      "leader-elect-retry-period",
      "leader-elect-resource-lock",
      "leader-elect-resource-name",
      "leader-elect-resource-namespace",
    ],
    switches: ["leader-elect"],
  },
  { reason: "there is no /debug/pprof", switches: ["profiling"] },
  {
    reason: "it has no effect in YurtHub 1.7 either",
    withValue: ["max-requests-in-flight"],
    switches: ["enable-iptables"],
  },
  { reason: "it is for local mode alone", withValue: ["host-control-plane-address"] },
];

const IGNORED = new Map(
  IGNORED_GROUPS.flatMap(({ reason, withValue = [], switches = [] }) =>
    [...withValue, ...switches].map((name) => [name, { reason, takesValue: withValue.includes(name) }] as const),
  ),
);
export const IGNORED_FLAGS = [...IGNORED.keys()];

const THROUGH_HUB = "access-server-through-hub";
/** These filters send pods to the hub instead of the cloud. */
const REDIRECT_FILTERS = "masterservice,serviceenvupdater,forwardkubesvctraffic";
const FILTERS_OFF = "disabled-resource-filters";
const ABSENT_FILTER = "hostnetworkpropagation";
const POOL_ADDRESS = "coordinator-storage-addr";
/** YurtHub's default, which it resolves through its own list of Services. */
const POOL_SERVICE = "https://yurt-coordinator-etcd:2379";
const TENANT_GROUP = "openyurt:tenant:";

/** A flag for which `isOurs` is true is never ignored, so the hub can adopt one of YurtHub's without a change here. */
export function translate(given: readonly string[], isOurs: (name: string) => boolean): Translated {
  const translated: Translated = { args: [], ignored: new Map() };
  const { args, ignored } = translated;
  for (let index = 0; index < given.length; index++) {
    const arg = given[index] ?? "";
    const [name, inline] = splitFlag(arg);
    const takeValue = (): string => {
      const value = inline ?? given[++index];
      if (value === undefined || (inline === undefined && value.startsWith("--")))
        throw new InputError(`--${name} has no value`, `write --${name}=VALUE`);
      return value;
    };
    const unsupported = isOurs(name) ? undefined : IGNORED.get(name);
    if (name === "working-mode" && (inline ?? given[index + 1]) === "local") throw localMode();
    if (unsupported) {
      if (unsupported.takesValue) takeValue();
      ignored.set(`--${name}`, unsupported.reason);
    } else if (name === THROUGH_HUB) {
      if (!isTrue(name, inline)) args.push(`--${FILTERS_OFF}=${REDIRECT_FILTERS}`);
    } else if (name === FILTERS_OFF) {
      const filters = takeValue().split(",");
      const known = filters.filter((filter) => filter.trim() !== ABSENT_FILTER);
      if (known.length < filters.length) ignored.set(`--${name}=${ABSENT_FILTER}`, "there is no such filter here");
      args.push(`--${name}=${known.join(",")}`);
    } else if (name === POOL_ADDRESS && inline === POOL_SERVICE) {
      ignored.set(`--${name}`, "that is a Service of OpenYurt's own coordinator; give the address of the pool's etcd");
    } else if (name === "namespace" && inline) {
      // Some of OpenYurt's manifests quote the value, and no shell removes the quotes.
      args.push(`--${name}=${inline.replace(/^"(.*)"$/, "$1")}`);
    } else args.push(arg);
  }
  return translated;
}

/** Tenant mode is refused. Without YurtHub's token swap, a tenant's pods would have the rights of kube-system. */
export function refuseTenantMode(organizations: readonly string[]): void {
  const tenant = organizations.find((group) => group.startsWith(TENANT_GROUP));
  if (!tenant) return;
  throw new InputError(
    `${JSON.stringify(tenant)} in --hub-cert-organizations asks for YurtHub's tenant mode, and Edge Hub never swaps a pod's token for the tenant's`,
    "keep YurtHub on this node, or leave the group out and let pods use their own accounts",
  );
}

function localMode(): InputError {
  return new InputError(
    "--working-mode local makes YurtHub a load balancer of iptables rules, and Edge Hub makes no such rules",
    "keep YurtHub on this node, or point kubelet at the hub and use --working-mode cloud",
  );
}

/** klog spells its flags with underscores or dashes, and has `-v2` for `--v=2`. */
function splitFlag(arg: string): [name: string, inline: string | undefined] {
  const short = /^-v(?:=?(\d+))?$/.exec(arg);
  if (short) return ["v", short[1]];
  const [, name = "", inline] = /^--([\w-]+)(?:=(.*))?$/s.exec(arg) ?? [];
  return [name.replaceAll("_", "-"), inline];
}

function isTrue(name: string, text = "true"): boolean {
  if (/^(true|t|1)$/i.test(text)) return true;
  if (/^(false|f|0)$/i.test(text)) return false;
  throw new InputError(`--${name} cannot be ${JSON.stringify(text)}`, "give true or false");
}

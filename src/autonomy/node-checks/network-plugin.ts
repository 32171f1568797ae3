/** Reads the CNI configuration, to tell whether a pod can get an address without the cloud. */
import { readdir } from "node:fs/promises";
import { join } from "node:path";
import { messageOf, readTextFile } from "../../base/index.js";
import { asObject, asString, type JsonObject, parseObject } from "../../kube/index.js";
import type { PodInfo } from "../pod-info.js";
import { type ReadinessIssue, unchecked } from "../readiness-issues.js";

const CONFIG_FOLDER = "/etc/cni/net.d";
const ON_THE_NODE = ["host-local", "static", "dhcp"];
/** These write each address to a record that other nodes write too, so the hub must refuse that offline. */
const IN_THE_CLOUD = ["calico-ipam", "whereabouts", "spiderpool"];
/** Its agent writes its CiliumNode at each start, whichever way it manages addresses, and exits if it cannot. */
const CILIUM = "cilium-cni";
/** These leave addresses to another plugin. */
const WITHOUT_ADDRESSES = "loopback portmap bandwidth tuning firewall sbr vrf istio-cni linkerd-cni".split(" ");
const DRILL_HINT = "see whether pods come back with: edgehub drill --restart-pods";

/** `loaded` is what containerd says that it has loaded. Other runtimes leave it empty. */
export async function networkIssues(allPods: PodInfo[], loaded: JsonObject): Promise<ReadinessIssue[]> {
  const pods = allPods.filter(({ stage, isHostNetwork }) => stage === "running" && !isHostNetwork);
  if (pods.length === 0) return [];
  let managers: string[];
  try {
    managers = [...new Set((await Promise.all((await networksOf(loaded)).map(addressManagers))).flat())];
  } catch (error) {
    return [unchecked("the network plugin, as its configuration cannot be read", messageOf(error))];
  }
  const issuesOf = (manager: string): ReadinessIssue[] => {
    if (manager === CILIUM) return pods.map(needsCilium);
    if (!IN_THE_CLOUD.includes(manager))
      return [unchecked(`whether the network plugin ${manager} gives addresses without the cloud`, DRILL_HINT)];
    return pods.map((pod) => ({
      code: "ipam-needs-cloud",
      pod: pod.name,
      message: `the network plugin's address management, ${manager}, needs the cloud for each pod`,
      hint: "use host-local address management, as docs/guide/add-ons.md shows",
      severity: "blocking",
    }));
  };
  // A node may not read NetworkAttachmentDefinitions.
  const attached = pods.filter(({ hasMoreNetworks }) => hasMoreNetworks);
  return [
    ...managers.filter((manager) => !ON_THE_NODE.includes(manager)).flatMap(issuesOf),
    ...attached.map((pod) => unchecked("the address management of a pod's additional networks", DRILL_HINT, pod)),
  ];
}

function needsCilium({ name }: PodInfo): ReadinessIssue {
  return {
    code: "ipam-needs-cloud",
    pod: name,
    message: "the network plugin, Cilium, does not start without the cloud",
    hint: "use a plugin with host-local address management, as docs/guide/add-ons.md shows",
    severity: "blocking",
  };
}

async function networksOf({ Networks, PluginConfDir }: JsonObject): Promise<JsonObject[]> {
  const sources = [Networks ?? []].flat().map((network) => asString(asObject(asObject(network).Config).Source));
  if (sources.length > 0 && sources.every(Boolean)) return sources.map((source) => parseObject(Buffer.from(source)));
  const folder = asString(PluginConfDir) || CONFIG_FOLDER;
  // A runtime uses the first file by name.
  const [first] = (await readdir(folder)).filter((name) => /\.(conf|conflist|json)$/.test(name)).sort();
  if (!first) throw new Error(`${folder} has no network`);
  return [await readNetwork(join(folder, first))];
}

async function readNetwork(file: string): Promise<JsonObject> {
  return parseObject(Buffer.from(await readTextFile(file, "the network", "let the hub read it")));
}

/** The `ipam` type of each plugin in a network, or the plugin's own type where it manages addresses itself. */
async function addressManagers(network: JsonObject): Promise<string[]> {
  const { plugins, delegates, clusterNetwork } = network;
  const type = asString(network.type);
  // Multus has its default network inline, or in a file.
  const file = asString(clusterNetwork).startsWith("/") && (await readNetwork(asString(clusterNetwork)));
  const parts = [plugins ?? delegates ?? (file ? { ...file, clusterNetwork: undefined } : [])].flat().map(asObject);
  if (parts.length > 0) return (await Promise.all(parts.map(addressManagers))).flat();
  const ipam = asString(asObject(network.ipam).type);
  if (ipam && type !== CILIUM) return [ipam];
  if (type === "flannel") return ["host-local"];
  return WITHOUT_ADDRESSES.includes(type) ? [] : [type];
}

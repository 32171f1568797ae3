import { flag, InputError, type Settings } from "../base/index.js";
import type { coreFlags } from "../proxy/index.js";
import { MAX_PATTERNS, NODE_LEASE_NAMESPACE, patternFault } from "./patterns.js";

export const SINGLE_NODE_ANNOTATION = "edgehub.io/single-node-site";

const pattern = {
  expects: `Leases such as shop/operator or shop/*, outside ${NODE_LEASE_NAMESPACE}`,
  parse: (text: string): string | undefined => (patternFault(text) ? undefined : text),
};

export const siteLeaseFlags = {
  "site-leases": flag.list(
    "NAMESPACE/NAME",
    "Leases that live at the site and not in the cloud. NAME may be *. The key site_leases in yurt-hub-cfg adds to them.",
    pattern,
  ),
  "single-node-site": flag.switch(
    `This node is a site by itself, and keeps its site Leases on its own disk. The annotation ${SINGLE_NODE_ANNOTATION}=true does the same.`,
  ),
};

export function checkLeaseSettings(settings: Settings<typeof coreFlags & typeof siteLeaseFlags>): void {
  const { length } = settings["site-leases"];
  if (length > MAX_PATTERNS)
    throw new InputError(`--site-leases has more than ${MAX_PATTERNS} entries`, "name whole namespaces, as in shop/*");
  if (length > 0 && settings["working-mode"] === "cloud")
    throw new InputError(
      "--site-leases needs a disk, and --working-mode cloud keeps nothing there",
      "leave out one of the two flags",
    );
}

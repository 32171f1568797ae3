import { readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { clusterRoleBinding, configMap, pod, scratchDir } from "../../lab/index.js";
import { cniPluginDir } from "../../lab/node/requirements.js";
import { containerdConfigOf, editContainerd } from "./steps.js";
import { type Lab, verdictTable } from "./table.js";

/** It stands in for Whereabouts: it writes a shared record through the hub, and leaves the rest to host-local. */
async function installWhereabouts(lab: Lab): Promise<void> {
  const { cp, node } = lab;
  await cp.admin.create(configMap("address-pool"));
  const token = await cp.serviceAccountToken("default", "whereabouts");
  const account = { kind: "ServiceAccount", namespace: "default", name: "whereabouts" };
  await cp.admin.create(clusterRoleBinding("whereabouts", "edit", [account]));
  const plugins = scratchDir("cni");
  for (const name of readdirSync(cniPluginDir())) symlinkSync(join(cniPluginDir(), name), join(plugins, name));
  const script = `#!${process.execPath}
    fetch("${node.hub.target.url}/api/v1/namespaces/default/configmaps/address-pool", {
      method: "PATCH",
      headers: { authorization: "Bearer ${token}", "content-type": "application/merge-patch+json" },
      body: JSON.stringify({ data: { last: process.env.CNI_CONTAINERID } }),
    }).then(({ ok, status }) => {
      if (ok) process.exit(require("child_process").spawnSync(__dirname + "/host-local", { stdio: "inherit" }).status);
      console.log(JSON.stringify({ code: 11, msg: "the address pool answered " + status }));
      process.exit(1);
    });`;
  writeFileSync(join(plugins, "whereabouts"), script, { mode: 0o755 });
  setAddressManagement(lab, "whereabouts");
  await editContainerd(lab, (text) => text.replace(cniPluginDir(), plugins));
}

function setAddressManagement(lab: Lab, type: string): void {
  const file = join(dirname(containerdConfigOf(lab)), "cni/lab.conflist");
  const network = JSON.parse(readFileSync(file, "utf8"));
  network.plugins[0].ipam.type = type;
  writeFileSync(file, JSON.stringify(network));
}

verdictTable("a network plugin whose address management needs the cloud", { prepare: installWhereabouts }, [
  {
    title: "a pod with an address of its own",
    pod: "addressed",
    arrange: ({ cp, node }) => cp.admin.create(pod("addressed", { nodeName: node.nodeName })),
    named: {
      code: "ipam-needs-cloud",
      hint: /host-local/,
      failure: /the address pool answered 503/,
      followHint: (lab) => setAddressManagement(lab, "host-local"),
    },
  },
  {
    title: "a pod in the host's network",
    pod: "on-host",
    arrange: ({ cp, node }) =>
      cp.admin.create(pod("on-host", { nodeName: node.nodeName, spec: { hostNetwork: true } })),
  },
]);

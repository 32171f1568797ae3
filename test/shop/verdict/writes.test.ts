/** What must write to the API before its pod can work. */
import { expect } from "vitest";
import { type CsiDriverOptions, deployProgram, installCsiDriver, pod, until } from "../../lab/index.js";
import { type Lab, type Row, verdictTable } from "./table.js";

function volumeRow(title: string, name: string, options: CsiDriverOptions): Row {
  return {
    title,
    pod: name,
    async arrange({ cp, node }) {
      const driver = await installCsiDriver(cp, `${name}.lab`, options);
      await driver.runOn(node);
      await cp.admin.create(pod(name, { nodeName: node.nodeName, ...(await driver.claim(name, node)) }));
    },
  };
}

/** At each start it annotates its pod and its Node with a new value, and exits unless both writes succeed. */
const PLUGIN = `
const { readFileSync } = require("fs"), { env } = process, account = "/var/run/secrets/kubernetes.io/serviceaccount/";
const headers = { authorization: "Bearer " + readFileSync(account + "token"), "content-type": "application/merge-patch+json" };
const server = { host: env.KUBERNETES_SERVICE_HOST, port: env.KUBERNETES_SERVICE_PORT, ca: readFileSync(account + "ca.crt") };
const body = JSON.stringify({ metadata: { annotations: { "lab.example/started": String(Date.now()) } } });
const annotate = (path) => new Promise((resolve) =>
  require("https").request({ ...server, method: "PATCH", path, headers }, ({ statusCode }) => statusCode === 200 ? resolve() : process.exit(1)).end(body));
Promise.all(process.argv.slice(1).map(annotate)).then(() => { console.log("annotated"); setInterval(() => {}, 1000); });
`;

const nodePath = ({ node }: Lab) => `/api/v1/nodes/${node.nodeName}`;

const plugin: Row = {
  title: "a plugin that annotates its pod and its Node",
  pod: "plugin",
  arrange: (lab) =>
    deployProgram(lab.cp, lab.node, {
      app: "plugin",
      program: process.execPath,
      args: ["-e", PLUGIN, "/api/v1/namespaces/default/pods/plugin/status", nodePath(lab)],
      rules: [{ apiGroups: [""], resources: ["pods/status", "nodes"], verbs: ["patch"] }],
    }),
  works: ({ node }) => node.podOutput("plugin").includes("annotated"),
};

verdictTable(
  "writes after a power cut",
  {
    onCut: (lab) => lab.cp.admin.delete(nodePath(lab)),
    async cleanUp(lab) {
      await lab.node.link.restore();
      const { metadata } = await until(
        async () => {
          const node = await lab.cp.admin.get(nodePath(lab));
          return (await lab.node.hub.status()).journal.pending === 0 && node;
        },
        "the Node to rejoin",
        90_000,
      );
      expect(Object.keys(metadata.labels).join()).toContain("local.lab");
    },
  },
  [
    volumeRow("a CSI driver that reports topology", "local", { topology: true }),
    plugin,
    {
      title: "a pod whose Node is deleted during the outage",
      pod: "orphan",
      arrange: ({ cp, node }) => cp.admin.create(pod("orphan", { nodeName: node.nodeName })),
    },
  ],
);

verdictTable("writes after a clean shutdown", { shutdown: "clean" }, [
  volumeRow("a CSI driver that deregistered", "plain", {}),
  volumeRow("an attachable volume that was unmounted", "attached", { attachRequired: true }),
]);

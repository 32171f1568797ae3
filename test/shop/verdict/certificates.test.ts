import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { problemCodes } from "../../certificates/setup.js";
import { approvePending } from "../../certificates/signing.js";
import { type RunningController, startController } from "../../controller/rig.js";
import {
  type ControlPlane,
  deployCoreDns,
  KUBERNETES_SERVICE_IP,
  node as nodeObject,
  scratchDir,
  until,
} from "../../lab/index.js";
import { replaceCoreDns, resolves, routeServiceToCloud } from "./steps.js";
import { type Lab, type Row, verdictTable } from "./table.js";

const coreDns = {
  pod: "coredns",
  arrange: ({ cp, node }) => deployCoreDns(cp, node),
  works: ({ node }) => resolves(node),
} satisfies Partial<Row>;

const cannotReachApi = ({ node }: Lab) => /unsynced Kubernetes API/.test(node.podOutput("coredns"));

async function untilPodsAreServed({ node }: Lab): Promise<void> {
  const isServing = async () =>
    (await node.hub.status()).certificates.serving.expires &&
    !(await problemCodes(node.hub)).some((code) => code.startsWith("serving-certificate"));
  await until(isServing, "the serving certificate", 90_000);
}

verdictTable(
  "a hub with no serving certificate",
  { node: { hubArgs: [] }, prepare: ({ node }) => routeServiceToCloud(node) },
  [
    {
      title: "CoreDNS",
      ...coreDns,
      named: {
        code: "no-serving-certificate",
        hint: /kubectl certificate approve edgehub-/,
        failure: cannotReachApi,
        async followHint(lab) {
          await approvePending(lab.cp, lab.node.nodeName);
          await untilPodsAreServed(lab);
          await replaceCoreDns(lab);
        },
      },
    },
  ],
);

const files = scratchDir("serving");
const [certFile, keyFile] = [join(files, "tls.crt"), join(files, "tls.key")];

async function writeCertificate(cp: ControlPlane, lifetimeMs?: number): Promise<void> {
  const hosts = ["169.254.2.1", "127.0.0.1", KUBERNETES_SERVICE_IP];
  const { cert, key } = await cp.ca.issue({ commonName: "hub", hosts, lifetimeMs });
  writeFileSync(certFile, cert);
  writeFileSync(keyFile, key);
}

verdictTable(
  "a hub whose serving certificate has expired",
  {
    async node(cp) {
      await writeCertificate(cp);
      return { hubArgs: [`--tls-cert-file=${certFile}`, `--tls-private-key-file=${keyFile}`] };
    },
  },
  [
    {
      title: "CoreDNS, which still has its connection",
      ...coreDns,
      change: ({ cp }) => writeCertificate(cp, -1000),
      named: {
        code: "no-serving-certificate",
        hint: /put a new one in .*tls\.crt/,
        failure: cannotReachApi,
        async followHint(lab) {
          await writeCertificate(lab.cp);
          await untilPodsAreServed(lab);
          await replaceCoreDns(lab);
        },
      },
    },
  ],
);

let controller: RunningController;

verdictTable(
  "a node whose LAN address another shop has too",
  {
    node: { hubArgs: [] },
    async prepare(lab) {
      const addresses = [{ type: "InternalIP", address: lab.node.address }];
      await lab.cp.admin.create({ ...nodeObject("other-shop"), status: { addresses } });
      controller = await startController(lab.cp);
      await untilPodsAreServed(lab);
    },
    cleanUp: () => controller?.program.kill(),
  },
  [{ title: "CoreDNS", ...coreDns }],
);

/** What depends on pods' addresses or on the API server's health. Offline, the cloud supplies neither. */
import { basename } from "node:path";
import { expect } from "vitest";
import { deployKubeProxy, deployProgram, deployPrometheus, pod, service, until } from "../../lab/index.js";
import { type Lab, type Row, verdictTable } from "./table.js";

/** A pod that mounts this file gets no sandbox, and so no address, until the file exists. */
const GATE = "/var/lib/rollout-may-start";
const NEW_PODS = ["till-2", "scale-2"];

let prometheus: Awaited<ReturnType<typeof deployPrometheus>>;
/** Set at the cut. */
let formerAddress: string | undefined;
const isAfterCut = () => formerAddress !== undefined;

/** It serves its name, which is also a line of metrics. */
function server({ node }: Lab, name: string, portName: string, port: number) {
  const [app] = name.split("-");
  return pod(name, {
    nodeName: node.nodeName,
    labels: { app },
    script: `mkdir /www; echo ${name} > /www/index.html; echo ${app} 1 > /www/metrics; exec httpd -f -p ${port} -h /www`,
    container: {
      ports: [{ name: portName, containerPort: port }],
      readinessProbe: { httpGet: { path: "/", port }, periodSeconds: 1, timeoutSeconds: 10 },
    },
  });
}

async function addressOf({ node }: Lab, name: string): Promise<string> {
  return /inet ([\d.]+)/.exec((await node.runInPod(name, "ip -4 addr show eth0")).stdout)[1];
}

/** The new version has another number for the port that the Service names. A client asks through kube-proxy. */
function rollout(title: string, app: string, keepsOld: boolean): Row {
  const [client, old, next] = [`client-of-${app}`, `${app}-1`, `${app}-2`];
  let clusterIp: string;
  return {
    title,
    pod: client,
    async arrange(lab) {
      const { admin } = lab.cp;
      const spec = { selector: { app }, ports: [{ port: 80, targetPort: "http" }] };
      clusterIp = (await admin.create(service(app, { spec }))).spec.clusterIP;
      await admin.create(server(lab, old, "http", 8080));
      await admin.create(pod(client, { nodeName: lab.node.nodeName }));
    },
    async change(lab) {
      const { admin } = lab.cp;
      const gated = server(lab, next, "http", 9090);
      gated.spec.volumes.push({ name: "gate", hostPath: { path: GATE, type: "File" } });
      gated.spec.containers[0].volumeMounts.push({ name: "gate", mountPath: "/gate" });
      await admin.create(gated);
      if (!keepsOld) await admin.delete(`/api/v1/namespaces/default/pods/${old}`);
      const isCaught = async () => {
        const { items } = await admin.get(`/api/v1/pods?labelSelector=app%3D${app}`);
        return items.length === (keepsOld ? 2 : 1) && items.every(({ status }) => status.containerStatuses);
      };
      await until(isCaught, `kubelet to know ${next}`, 120_000);
    },
    async works({ node }) {
      const script = `for i in $(seq 16); do timeout 5 wget -q -O - http://${clusterIp}/ || { echo failed; break; }; done`;
      const answers = new Set((await node.runInPod(client, script)).stdout.trim().split("\n"));
      const expected = isAfterCut() ? [...(keepsOld ? [old] : []), next] : [old];
      return [...answers].sort().join() === expected.join();
    },
  };
}

/** Asks `/readyz` with the pod's in-cluster configuration, as Cilium's agent does. */
const PROBE = `
  const fs = require("fs");
  const read = (name) => fs.readFileSync("/var/run/secrets/kubernetes.io/serviceaccount/" + name, "utf8");
  const { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port } = process.env;
  const headers = { "user-agent": "cilium-agent/1.18.0", authorization: "Bearer " + read("token") };
  require("https").get({ host, port, path: "/readyz", ca: read("ca.crt"), headers }, ({ statusCode }) => {
    if (statusCode === 200) fs.writeFileSync("/passed", "");
    process.exit(statusCode === 200 ? 0 : 1);
  });`;

verdictTable(
  "addresses and health",
  {
    prepare: ({ cp, node }) => deployKubeProxy(cp, node),
    pendingPods: NEW_PODS,
    async onCut(lab) {
      formerAddress = await addressOf(lab, "exporter");
      for (const name of NEW_PODS)
        expect((await lab.cp.admin.get(`/api/v1/namespaces/default/pods/${name}`)).status.podIP).toBeUndefined();
      await lab.node.run("touch", [GATE]);
    },
  },
  [
    rollout("a rollout with a named port, cut when the Service has no endpoint", "till", false),
    rollout("a rollout with a named port, cut while the old version still serves", "scale", true),
    {
      title: "Prometheus, which finds a pod's new address in the Pod",
      pod: "prometheus",
      async arrange(lab) {
        await lab.cp.admin.create(server(lab, "exporter", "metrics", 9100));
        prometheus = await deployPrometheus(lab.cp, lab.node);
      },
      async works(lab) {
        const address = await addressOf(lab, "exporter");
        const [target, ...others] = await prometheus.targets();
        const isScraped = target.role === "pod" && target.address === `${address}:9100` && target.health === "up";
        return isScraped && others.length === 0 && address !== formerAddress;
      },
    },
    {
      title: "an agent whose probe asks the API server",
      pod: "agent",
      arrange: ({ cp, node }) =>
        deployProgram(cp, node, {
          app: "agent",
          program: process.execPath,
          args: [],
          rules: [],
          container: {
            command: ["sleep", "86400"],
            startupProbe: {
              exec: { command: [`/programs/${basename(process.execPath)}`, "-e", PROBE] },
              periodSeconds: 2,
              timeoutSeconds: 20,
              failureThreshold: 30,
            },
          },
        }),
      works: async ({ node }) => (await node.runInPod("agent", "test -e /passed")).code === 0,
    },
  ],
);

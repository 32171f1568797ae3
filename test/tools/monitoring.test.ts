import { once } from "node:events";
import { readFileSync } from "node:fs";
import { request } from "node:http";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { parse } from "yaml";
import { ON } from "../autonomy/fixtures.js";
import { startController } from "../controller/rig.js";
import { startPool } from "../coordinator/pool.js";
import { relayFlags } from "../coordinator/relay-support.js";
import { startCollector } from "../fleet/collector.js";
import { AS_KUBELET, podsOf } from "../hub/kubelet-requests.js";
import {
  Client,
  freePort,
  type Json,
  mustRun,
  node,
  pod,
  scratchDir,
  startControlPlane,
  startGateway,
  startLink,
  until,
  waitForGateway,
} from "../lab/index.js";
import { documentedMetrics, OUR_NAME } from "../monitoring/declared-metrics.js";
import { shipped, startPrometheus } from "./prometheus.js";

const CASES = fileURLToPath(new URL("alerts.test.yaml", import.meta.url));
const rules: Json[] = parse(readFileSync(shipped("alerts.yaml"), "utf8")).groups.flatMap((group) => group.rules);
const dashboard = JSON.parse(readFileSync(shipped("dashboard.json"), "utf8"));
const queries: Json[] = dashboard.panels.flatMap(({ title, targets = [] }) =>
  targets.map((target) => ({ title, ...target })),
);
const withVariables = (expr: string, instance = ".*") =>
  expr.replaceAll("$instance", instance).replaceAll("$__rate_interval", "30s");

test("promtool accepts the configuration, and each alert fires when it should and only then", async () => {
  await mustRun("promtool", ["check", "config", "--lint-fatal", shipped("prometheus.yaml")]);
  await mustRun("promtool", ["test", "rules", CASES]);
  const cases = readFileSync(CASES, "utf8");
  expect(rules.map(({ alert }) => alert).filter((alert) => !cases.includes(`alertname="${alert}"`))).toEqual([]);
});

describe("a real Prometheus that scrapes a pool, a controller, a collector and a gateway", () => {
  const stops: (() => Promise<unknown>)[] = [];
  let prometheus: Awaited<ReturnType<typeof startPrometheus>>;
  const names = { leader: "", relayed: "", offline: "" };
  const PATIENT = { timeout: 60_000, interval: 1_000 };

  // One hub in each state of the link, and one of each trouble that a panel shows.
  beforeAll(async () => {
    const cp = await startControlPlane();
    stops.push(() => cp.stop());
    await cp.admin.applyFile(new URL("../../deploy/hub-rbac.yaml", import.meta.url));
    const controllerPort = await freePort();
    const controller = await startController(cp, [`--serve-port=${controllerPort}`]);
    stops.push(() => controller.program.kill());
    const collector = await startCollector(cp.ca);
    stops.push(() => collector.daemon.kill());
    const reporting = [`--collector-addr=${collector.address}`, `--cri-endpoint=${join(scratchDir(), "absent.sock")}`];
    const pool = await startPool(cp, { size: 2, args: async () => [...(await relayFlags(cp)), ...reporting] });
    stops.push(() => pool.stop());
    const [leader, relayed] = pool.sites;
    const socketPath = join(scratchDir(), "egress.sock");
    const gateway = await startGateway(cp, { args: [`--egress-socket=${socketPath}`] });
    const toGateway = await startLink(gateway.port);
    stops.push(() => Promise.all([gateway.stop(), toGateway.stop()]));
    const alone = ["--nodepool-name=alone", "--site-leases=shop/*", `--gateway-addr=127.0.0.1:${toGateway.port}`];
    const offline = await pool.add({ ...ON, args: alone });
    Object.assign(names, { leader: leader.nodeName, relayed: relayed.nodeName, offline: offline.nodeName });
    prometheus = await startPrometheus({
      edgehub: Object.fromEntries(pool.sites.map(({ nodeName, hub }) => [nodeName, hub.ports.serve])),
      "edgehub-controller": { controller: controllerPort },
      "edgehub-collector": { collector: collector.httpPort },
      "edgehub-gateway": { gateway: Number(new URL(gateway.replicas[0].management.url).port) },
    });
    stops.push(() => prometheus.stop());

    const container = { imagePullPolicy: "Always" };
    await cp.admin.create(pod("till", { nodeName: offline.nodeName, container }));
    await until(() => offline.hub.metric("edgehub_autonomy_problems", { code: "image-pull-always" }));
    await leader.hub.watch(podsOf(leader.nodeName), { headers: AS_KUBELET });
    await leader.hub.request("GET", "/api/v1/services", { headers: { "x-padding": "x".repeat(40_000) } });
    await until(async () => (await controller.get("/metrics")).text.includes("edgehub_controller_events_total{"));
    await cp.admin.delete("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/edge-hub-controller");
    await until(async () => {
      await cp.admin.apply(node("boasting", { labels: { "node.autonomy.openyurt.io/status": "true" } }));
      return (await controller.get("/metrics")).text.includes("edgehub_controller_failures_total{");
    });
    await relayed.link.cut();
    await relayed.hub.waitForLink("relayed");
    await waitForGateway(offline.hub, "in-use");
    await new Client({ url: `https://${gateway.address}`, ca: cp.ca.cert }).request("GET", "/").catch(() => {});
    const egress = request({ socketPath, method: "CONNECT", path: `127.0.0.1:${collector.httpPort}` }).end();
    (await once(egress, "connect"))[1].destroy();
    await toGateway.cut();
    await offline.goOffline();
    await offline.hub.request("GET", "/api/v1/namespaces/default/secrets/absent", { headers: AS_KUBELET });
  });
  afterAll(async () => {
    for (const stop of stops.reverse()) await stop();
  });

  test("every query of the dashboard gives numbers, with the labels that its legend names", async () => {
    const faultOf = async ({ title, expr, instant, legendFormat = "" }) => {
      const series = await (instant ? prometheus.query : prometheus.queryLastMinute)(withVariables(expr));
      const values = series.flatMap(({ value, values = [value] }) => values.map(([, text]) => Number(text)));
      if (values.length === 0 || !values.every(Number.isFinite)) return `${title}: no numbers from ${expr}`;
      const labels = [...legendFormat.matchAll(/\{\{(\w+)\}\}/g)].map(([, label]) => label);
      const lacking = labels.filter((label) => !series.some(({ metric }) => label in metric));
      return lacking.map((label) => `${title}: no label ${label}`);
    };
    expect(queries.length).toBeGreaterThan(30);
    await expect.poll(async () => (await Promise.all(queries.map(faultOf))).flat(), PATIENT).toEqual([]);
  });

  test("the dashboard counts the hubs by the state of their link, and narrows to one node", async () => {
    const shown = async (title: string, instance?: string) => {
      const series = await prometheus.query(withVariables(queries.find((each) => each.title === title).expr, instance));
      return series.map(({ value }) => Number(value[1]));
    };
    const counts = (instance?: string) =>
      Promise.all(["Online", "Relayed", "Offline", "Not scraped"].map((title) => shown(title, instance)));
    await expect.poll(() => counts(), PATIENT).toEqual([[1], [1], [1], [0]]);
    await expect.poll(() => counts(names.offline), PATIENT).toEqual([[0], [0], [1], [0]]);
    const states = () => Promise.all([names.offline, names.relayed, names.leader].map((name) => shown("State", name)));
    await expect.poll(states, PATIENT).toEqual([[0], [1], [2]]);

    const variable = dashboard.templating.list.find(({ name }) => name === "instance");
    const [, selector, label] = /^label_values\((.*), (\w+)\)$/.exec(variable.query) as string[];
    const offered = await prometheus.api(`label/${label}/values`, { "match[]": selector });
    expect(offered).toEqual(Object.values(names).sort());
  });

  test("every alert runs on series that exist, and the lab's troubles raise theirs", async () => {
    const raised = async () => (await prometheus.api("alerts")).alerts.map(({ annotations }) => annotations.summary);
    await expect
      .poll(raised, PATIENT)
      .toEqual(
        expect.arrayContaining([
          `${names.offline} cannot reach the cloud`,
          `${names.relayed} reaches the cloud only through its pool's leader`,
          "The controller keeps failing at its job nodes",
        ]),
      );
    expect(await raised()).not.toContain(`${names.relayed} cannot reach the cloud`);
    const loaded = (await prometheus.api("rules")).groups.flatMap((group) => group.rules);
    expect(loaded.map(({ health }) => health)).toEqual(rules.map(() => "ok"));

    for (const { expr } of rules) {
      for (const [, name, matchers = ""] of expr.matchAll(/\b((?:edgehub|process)_\w+|up)(\{.*?\})?/g)) {
        const labels = [...matchers.matchAll(/(\w+)(?:=|![=~]|=~)"/g)].map(([, label]) => `${label}!=""`);
        expect(await prometheus.query(`${name}{${labels}}`), `${name}${matchers}`).not.toEqual([]);
      }
    }
  });

  test("what is scraped has the types and labels of the reference", async () => {
    const documented = documentedMetrics();
    const described: [string, Json[]][] = Object.entries(await prometheus.api("metadata"));
    const types = described.filter(([name]) => OUR_NAME.test(name)).map(([name, [{ type }]]) => [name, type]);
    expect(types.sort()).toEqual(
      Object.entries(documented)
        .map(([name, { type }]) => [name, type])
        .sort(),
    );
    for (const { metric } of await prometheus.query('{__name__=~"(edgehub|node_yurthub)_.+"}')) {
      const { __name__: name, job: _job, instance: _instance, ...labels } = metric;
      expect(documented[name].labels, name).toEqual(expect.arrayContaining(Object.keys(labels)));
    }
  });
});

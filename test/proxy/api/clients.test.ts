import { CoreV1Api, KubeConfig, makeInformer } from "@kubernetes/client-node";
import { expect, onTestFinished, test } from "vitest";
import { useCloud } from "../../hub/setup.js";
import { configMap, crd, kubectl, namespace, pod, until } from "../../lab/index.js";

const cloud = useCloud();

test("kubectl prints the same through the hub, online and after an offline restart, and then warns", async () => {
  const { hub, goOffline, nodeName } = await cloud.mightySite();
  const { admin } = cloud.cp;
  await admin.createCrd(crd("clients.example.com", { kind: "Mouse", plural: "mice" }));
  await admin.create({ apiVersion: "clients.example.com/v1", kind: "Mouse", metadata: { name: "jerry" } });
  await admin.create(pod("web", { nodeName, labels: { app: "web" } }));
  const commands = [
    ["get pods -o wide", "web"],
    ["get pods -A -l app=web --show-labels", "app=web"],
    ["get pod web -o yaml", "nodeName"],
    ["get mice", "jerry"],
    ["describe pod web", "Events:"],
    ["describe mouse jerry", "Events:"],
    [`describe node ${nodeName}`, "Non-terminated Pods"],
    ["api-resources", "mice"],
    ["explain pod.spec.nodeName", "FIELD"],
    ["version", "Server Version"],
  ];
  async function runAll(kubeconfig) {
    const outcomes = [];
    for (const [command, expected] of commands) {
      const { code, stdout, stderr } = await kubectl(kubeconfig, command.split(" "));
      expect([command, code, stdout], stderr).toEqual([command, 0, expect.stringContaining(expected)]);
      outcomes.push({ command, stdout: stdout.replace(/\b(\d+[smh])+\b/g, "AGE").replace(/ +/g, " "), stderr });
    }
    return outcomes;
  }
  const direct = await runAll(cloud.cp.kubeconfig);
  expect(await runAll(hub.kubeconfig)).toEqual(direct);

  await goOffline();
  await hub.restart();
  const warning = expect.stringMatching(/^(Warning: Edge Hub answered from its cache, \w+ old\n)+$/);
  expect(await runAll(hub.kubeconfig)).toEqual(direct.map((outcome) => ({ ...outcome, stderr: warning })));
  const unread = await kubectl(hub.kubeconfig, ["get", "secrets"]);
  expect([unread.code, unread.stderr]).toEqual([1, expect.stringContaining("(ServiceUnavailable)")]);
});

test("an informer of @kubernetes/client-node rides out an outage, and another starts during it", async () => {
  const { hub, goOffline, goOnline } = await cloud.mightySite();
  const { admin } = cloud.cp;
  await admin.create(namespace("informed"));
  const add = (name) => admin.create(configMap(name, {}, { namespace: "informed" }));
  const [changed, deleted] = [await add("changed"), await add("deleted")];
  const config = new KubeConfig();
  // The library wants this flag for plain HTTP.
  config.loadFromClusterAndUser({ name: "hub", server: hub.url, skipTLSVerify: true }, { name: "node" });
  async function startInformer() {
    const list = () => config.makeApiClient(CoreV1Api).listNamespacedConfigMap({ namespace: "informed" });
    const informer = makeInformer(config, "/api/v1/namespaces/informed/configmaps", list);
    const seen = [];
    for (const verb of ["add", "update", "delete", "error"]) {
      informer.on(verb, (object) => seen.push(`${verb} ${object.metadata?.name ?? object}`));
    }
    await informer.start();
    onTestFinished(() => informer.stop());
    return seen;
  }
  const early = await startInformer();
  await goOffline();
  const late = await startInformer();
  await add("added");
  await admin.patch(changed, { data: { a: "b" } });
  await admin.delete(deleted);
  await goOnline();
  for (const seen of [early, late]) {
    await until(
      () => seen.length >= 5,
      () => `all changes; got ${seen}`,
    );
    expect(seen).toEqual(["add changed", "add deleted", "add added", "update changed", "delete deleted"]);
  }
});

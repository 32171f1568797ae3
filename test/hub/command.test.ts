import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { hubFlags, newHubPlace, pod, runEdgehub, scratchDir, until } from "../lab/index.js";
import { names, podsOf } from "./kubelet-requests.js";
import { useCloud } from "./setup.js";

const cloud = useCloud();

async function expectOneLine(args, pattern) {
  const { code, stdout, stderr } = await runEdgehub(args);
  expect({ args, code, stdout }).toEqual({ args, code: 1, stdout: "" });
  expect(stderr).toMatch(/^edgehub: [^\n]+; [^\n]+\n$/);
  expect(stderr).toMatch(pattern);
}

function fileWith(content) {
  const file = join(scratchDir("input"), "file");
  writeFileSync(file, content);
  return file;
}

test("--version and --help answer and exit", async () => {
  const { version } = JSON.parse(readFileSync(new URL("../../package.json", import.meta.url), "utf8"));
  expect(await runEdgehub(["--version"])).toMatchObject({ code: 0, stdout: `edgehub ${version}\n` });
  const help = await runEdgehub(["--help"]);
  expect(help.code).toBe(0);
  expect(help.stdout).toMatch(/--proxy-port PORT\n.*Default: 10261/);
});

test("bad flags and kubeconfigs each give one line with the cause and the cure", async () => {
  const flags = async (kubeconfig) => hubFlags({ kubeconfig, nodeName: "n" }, await newHubPlace());
  const good = await flags(await cloud.cp.nodeKubeconfig("n"));
  await expectOneLine([], /--node-name is missing/);
  await expectOneLine(["--node-name", "n"], /--kubeconfig/);
  await expectOneLine([...good, "--node-nmae=x"], /unknown flag --node-nmae; did you mean --node-name\?/);
  await expectOneLine([...good, "-kubeconfig"], /unknown flag -kubeconfig; did you mean --kubeconfig\?/);
  await expectOneLine([...good, "--frobnicate"], /unknown flag --frobnicate; see edgehub --help/);
  await expectOneLine([...good, "stauts"], /unexpected argument "stauts"/);
  await expectOneLine(["--kubeconfig", "--node-name", "n"], /--kubeconfig has no value/);
  await expectOneLine([...good, "--proxy-port", "99999"], /--proxy-port cannot be "99999"; give a port/);
  await expectOneLine([...good, "--server-addr", "10.0.0.1:6443"], /--server-addr cannot be .* https:/);
  await expectOneLine(await flags("/no/such/kubeconfig"), /\/no\/such\/kubeconfig/);
  await expectOneLine(await flags(fileWith("clusters: [\n")), /kubeconfig/);
});

test("a second hub stops with a line that says so, whether it wants the first one's cache or its port", async () => {
  const { hub, kubeconfig, nodeName } = await cloud.site();
  const second = async (place) => hubFlags({ kubeconfig, nodeName }, await newHubPlace(place));
  await expectOneLine(
    await second({ cacheDir: hub.cacheDir }),
    /another hub is using the cache in .*--disk-cache-path/,
  );
  const { ports } = await newHubPlace();
  await expectOneLine(await second({ ports: { ...ports, proxy: hub.ports.proxy } }), /is in use;.*--proxy-port/);
  await expectOneLine(await second({ ports: { ...ports, serve: hub.ports.serve } }), /is in use;.*--serve-port/);
  expect((await hub.request("GET", podsOf(nodeName))).status).toBe(200);
  expect((await hub.status()).problems.filter(({ code }) => code.startsWith("cache"))).toEqual([]);
});

test("a cache folder that cannot be written leaves the hub proxying, is named in the status, and heals", async () => {
  const inTheWay = fileWith("a file where a folder should be");
  const { hub, nodeName, goOffline } = await cloud.site({ cacheDir: join(inTheWay, "cache") });
  await cloud.cp.admin.create(pod("unwritten", { nodeName }));
  expect(names(await hub.request("GET", podsOf(nodeName)))).toEqual(["unwritten"]);
  const problem = async () => (await hub.status()).problems.find(({ code }) => code === "cache-unwritable");
  expect(await problem()).toMatchObject({
    message: expect.stringContaining(inTheWay),
    cure: expect.stringContaining("--disk-cache-path"),
  });
  expect(hub.logs.split("\n").filter((line) => line.includes("cannot be written"))).toHaveLength(1);
  expect(hub.logs).not.toMatch(/\bat .*:\d+:\d+/);

  rmSync(inTheWay);
  await until(async () => !(await problem()) && (await hub.metric("edgehub_cache_failed_keys")) === 0, "the repair");
  await goOffline();
  await hub.restart();
  expect(names(await hub.request("GET", podsOf(nodeName)))).toEqual(["unwritten"]);
});

test("the management port tells the link's state and what is cached, and SIGTERM ends watches cleanly", async () => {
  const { hub, nodeName, goOffline } = await cloud.site();
  await cloud.cp.admin.create(pod("counted", { nodeName }));
  const watch = await hub.watch(podsOf(nodeName));
  expect((await hub.management.request("GET", "/v1/healthz")).text).toBe("OK");
  expect((await hub.management.request("GET", "/v1/nothing")).status).toBe(404);
  const status = await hub.status();
  expect(status).toMatchObject({ node: nodeName, cloud: { state: "online" } });
  expect(new Date(status.cloud.since).getTime()).toBeLessThanOrEqual(Date.now());
  for (const total of ["views", "objects", "bytes"]) expect(status.cache[total]).toBeGreaterThan(0);
  expect(await hub.metric("edgehub_link_up")).toBe(1);
  await goOffline();
  expect(await hub.metric("edgehub_link_up")).toBe(0);

  expect(await hub.stop()).toBe(0);
  await until(() => watch.ended, "the watch to end");
  expect([watch.error, watch.changes]).toEqual([undefined, ["ADDED counted"]]);
  await hub.restart();
  expect(names(await hub.request("GET", podsOf(nodeName)))).toEqual(["counted"]);
});

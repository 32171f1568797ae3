import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { request } from "node:http";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { WebSocket } from "ws";
import {
  Client,
  type ControlPlane,
  clusterRoleBinding,
  freePort,
  kubectl,
  type LabNode,
  Program,
  pod,
  scratchDir,
  startControlPlane,
  startNode,
  tool,
  until,
  writeKubeconfig,
} from "../lab/index.js";

const POD = "/api/v1/namespaces/default/pods/target";
const SCRIPT = `mkdir /tmp/www; echo served > /tmp/www/page; httpd -p 8080 -h /tmp/www; echo started
while :; do read line && echo "heard $line" || sleep 0.1; done`;
/** A refusal needs no network, so this is far more than it takes. */
const PROMPT_MS = 2_000;

let cp: ControlPlane;
let node: LabNode;
let token: string;
let kubeconfig: string;

beforeAll(async () => {
  // On by default from 1.30.
  cp = await startControlPlane({ apiServerArgs: ["--feature-gates=TranslateStreamCloseWebsocketRequests=true"] });
  node = await startNode(cp);
  token = await cp.serviceAccountToken("default", "operator");
  await cp.admin.create(
    clusterRoleBinding("operator", "cluster-admin", [
      { kind: "ServiceAccount", namespace: "default", name: "operator" },
      // kubectl sends no token over plain HTTP, so it speaks as the node.
      { kind: "User", name: `system:node:${node.nodeName}` },
    ]),
  );
  kubeconfig = writeKubeconfig(node.hub.target);
  await cp.admin.create(pod("target", { nodeName: node.nodeName, script: SCRIPT, container: { stdin: true } }));
  await until(async () => (await cp.admin.get(POD)).status.phase === "Running", "the pod to run", 120_000);
  await until(() => node.podOutput("target").includes("started"));
});
afterAll(async () => {
  await node?.stop();
  await cp?.stop();
});

async function startKubectl(args, options = {}) {
  const flags = ["--kubeconfig", kubeconfig, "--cache-dir", scratchDir("kubectl")];
  const program = new Program(await tool("kubectl"), [...flags, ...args], options);
  onTestFinished(() => program.kill());
  return program;
}

const printed = (program, text) =>
  until(
    () => program.stdout.includes(text),
    () => `kubectl to print "${text}": ${program.logs}`,
  );

describe.each([
  ["WebSocket", "true"],
  ["SPDY", "false"],
])("over %s", (protocol, websockets) => {
  const env = { KUBECTL_REMOTE_COMMAND_WEBSOCKETS: websockets, KUBECTL_PORT_FORWARD_WEBSOCKETS: websockets };

  test("kubectl exec carries input, both outputs and the exit code", async () => {
    const args = ["exec", "-v=6", "-i", "target", "--", "sh", "-c", "tr a-z A-Z; echo complaint >&2; exit 7"];
    const { code, stdout, stderr } = await kubectl(kubeconfig, args, { env, input: "quiet\n" });
    expect([code, stdout], stderr).toEqual([7, "QUIET\n"]);
    expect(stderr).toMatch(/^complaint$/m);
    // kubectl falls back to SPDY in silence, and logs only that protocol's POST.
    expect(/POST.*\/exec.*101/.test(stderr), stderr).toBe(protocol === "SPDY");
  });

  test("kubectl attach reaches the running process", async () => {
    await startKubectl(["attach", "-i", "target"], { env, input: `${protocol}\n` });
    await until(() => node.podOutput("target").includes(`heard ${protocol}`));
    const listener = await startKubectl(["attach", "target"], { env });
    await until(async () => {
      await node.runInPod("target", "echo spoken > /proc/1/fd/1");
      return listener.stdout.includes("spoken");
    });
  });

  test("kubectl cp carries 2 MB there and back", async () => {
    const [sent, returned] = ["sent", "returned"].map((name) => join(scratchDir("cp"), name));
    writeFileSync(sent, randomBytes(2_000_000));
    const remote = `target:tmp/${protocol}`;
    expect(await kubectl(kubeconfig, ["cp", sent, remote], { env })).toMatchObject({ code: 0 });
    expect(await kubectl(kubeconfig, ["cp", remote, returned], { env })).toMatchObject({ code: 0 });
    expect(readFileSync(returned).equals(readFileSync(sent))).toBe(true);
  });

  test("kubectl port-forward reaches the pod's port", async () => {
    const port = await freePort();
    const forward = await startKubectl(["port-forward", "-v=6", "--address=127.0.0.1", "target", `${port}:8080`], {
      env,
    });
    await printed(forward, "Forwarding");
    const hasOnlySpdy = Number((await cp.admin.get("/version")).minor) < 31;
    expect(/POST.*\/portforward.*101/.test(forward.stderr), forward.stderr).toBe(protocol === "SPDY" || hasOnlySpdy);
    const local = new Client({ url: `http://127.0.0.1:${port}` });
    expect((await local.request("GET", "/page")).text).toBe("served\n");
  });

  test("a refused exec shows the server's own message", async () => {
    const args = ["exec", "--as=viewer", "target", "--", "true"];
    const rbac = { apiVersion: "rbac.authorization.k8s.io/v1", metadata: { name: "viewer" } };
    const apiGroup = "rbac.authorization.k8s.io";
    await cp.admin.apply({ ...rbac, kind: "Role", rules: [{ apiGroups: [""], resources: ["pods"], verbs: ["get"] }] });
    const roleRef = { apiGroup, kind: "Role", name: "viewer" };
    await cp.admin.apply({
      ...rbac,
      kind: "RoleBinding",
      roleRef,
      subjects: [{ apiGroup, kind: "User", name: "viewer" }],
    });
    const direct = await until(async () => {
      const outcome = await kubectl(cp.kubeconfig, args, { env });
      return outcome.stderr.includes('resource "pods/exec"') && outcome;
    });
    expect(await kubectl(kubeconfig, args, { env })).toEqual(direct);
  });
});

test("kubectl logs -f prints each line as it is written", async () => {
  const logs = await startKubectl(["logs", "-f", "target"]);
  await printed(logs, "started");
  for (const line of ["first", "second"]) {
    await node.runInPod("target", `echo ${line} > /proc/1/fd/1`);
    await printed(logs, line);
  }
  expect(logs.running).toBe(true);
});

const SPDY = { connection: "Upgrade", upgrade: "SPDY/3.1", "x-stream-protocol-version": "v4.channel.k8s.io" };
const EXEC = `${POD}/exec?command=cat&stdin=true&stdout=true`;

test("F25: SPDY with no Accept header, and WebSocket, get 101 and bytes both ways", async () => {
  const headers = { authorization: `Bearer ${token}` };
  const upgrade = request(node.hub.url + EXEC, { method: "POST", headers: { ...headers, ...SPDY } }).end();
  const [response, socket] = await once(upgrade, "upgrade");
  expect([response.statusCode, response.headers["x-edgehub-source"]]).toEqual([101, "cloud"]);
  const ping = Buffer.from("800300060000000400000001", "hex");
  let received = Buffer.alloc(0);
  socket.on("data", (chunk) => {
    received = Buffer.concat([received, chunk]);
  });
  socket.write(ping);
  await until(() => received.includes(ping), "the ping's echo");
  socket.destroy();

  const webSocket = new WebSocket(node.hub.url.replace("http", "ws") + EXEC, "v4.channel.k8s.io", { headers });
  const messages = [];
  webSocket.on("message", (message) => messages.push(String(message)));
  await once(webSocket, "open");
  webSocket.send(Buffer.from("\0echoed"));
  await until(() => messages.includes("\x01echoed"), "the echo");
  webSocket.terminate();
});

test("an outage ends open streams, and each kind then gets a prompt 503", async () => {
  const open = await startKubectl(["exec", "target", "--", "sh", "-c", "echo open; sleep 600"]);
  const logs = await startKubectl(["logs", "-f", "target"]);
  await Promise.all([printed(open, "open"), printed(logs, "started")]);
  await node.link.blackHole();
  await node.hub.waitForLink("offline");
  await until(() => !open.running && !logs.running, "the streams to end");

  const key = randomBytes(16).toString("base64");
  const webSocket = {
    connection: "Upgrade",
    upgrade: "websocket",
    "sec-websocket-version": "13",
    "sec-websocket-key": key,
  };
  const paths = [EXEC, `${POD}/attach?stdout=true`, `${POD}/portforward?ports=8080`];
  const requests = [
    ...paths.map((path) => ["POST", path, SPDY]),
    ...paths.map((path) => ["GET", path, webSocket]),
    ["GET", `${POD}/log?follow=true`, {}],
  ];
  for (const [method, path, headers] of requests) {
    const { status, json } = await node.hub.request(method, path, { headers, timeoutMs: PROMPT_MS });
    expect([path, status, json.reason]).toEqual([path, 503, "ServiceUnavailable"]);
  }
  for (const args of [
    ["exec", "target", "--", "true"],
    ["attach", "target"],
    ["port-forward", "target", ":8080"],
    ["logs", "target"],
  ]) {
    const { code, stderr } = await kubectl(kubeconfig, args);
    expect([code, stderr]).toEqual([1, expect.stringContaining("the cloud cannot be reached")]);
  }
});

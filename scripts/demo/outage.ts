import { isDeepStrictEqual } from "node:util";
import {
  type Answer,
  type Client,
  type ControlPlane,
  configMap,
  type Json,
  pod,
  type Site,
  secret,
  service,
  until,
} from "../../test/lab/index.js";
import { claim, say, step, styled } from "./narration.js";

export const NODE = "edge-1";

const PODS = `/api/v1/pods?fieldSelector=spec.nodeName=${NODE}`;
const names = (list: Json) => list.items.map((item: Json) => item.metadata.name).join(", ");

const READS = [
  { what: "Node", path: `/api/v1/nodes/${NODE}`, show: (node: Json) => node.metadata.name },
  { what: "Pods", path: PODS, show: names },
  { what: "Services", path: "/api/v1/services", show: names },
  {
    what: "ConfigMap",
    path: "/api/v1/namespaces/default/configmaps/prices",
    show: (prices: Json) => `prices: coffee=${prices.data.coffee}`,
  },
  {
    what: "Secret",
    path: "/api/v1/namespaces/default/secrets/card-reader",
    show: (found: Json) => `card-reader: ${Object.keys(found.data)}=(hidden)`,
  },
];

const source = (answer: Answer) => answer.headers["x-edgehub-source"];
const objects = (answers: Answer[]) => answers.map(({ json }) => json.items ?? json);

async function readAll(client: Client): Promise<Answer[]> {
  const answers = [];
  for (const { what, path } of READS) {
    const answer = await client.request("GET", path);
    if (answer.status !== 200) throw new Error(`Reading the ${what} gave ${answer.status}: ${answer.text}`);
    answers.push(answer);
  }
  return answers;
}

async function readAndShow(hub: Client): Promise<Answer[]> {
  const answers = await readAll(hub);
  READS.forEach(({ what, show }, index) => {
    const answer = answers[index];
    say(`${what.padEnd(11)}${show(answer.json).padEnd(34)}${styled("cyan", `from the ${source(answer)}`)}`);
  });
  return answers;
}

async function openShop({ admin }: ControlPlane, { direct }: Site): Promise<void> {
  await admin.create(configMap("prices", { coffee: "2.40" }));
  await admin.create(secret("card-reader", { key: "demo" }));
  await admin.create(service("till"));
  await admin.create(pod("till", { nodeName: NODE, configMaps: ["prices"], secrets: ["card-reader"] }));
  await admin.create(pod("camera", { nodeName: NODE }));
  // The node authorizer allows the reads a moment after the pods are created.
  await until(() => readAll(direct), "the node to be allowed to read its objects");
}

/** One node loses its link and its hub, and then gets both back. */
export async function showOutage(cp: ControlPlane, site: Site): Promise<void> {
  const { hub } = site;
  await openShop(cp, site);

  step("Read the node's objects through the hub");
  const online = await readAndShow(hub);

  step("Cut the link, kill the hub with SIGKILL, and start it again");
  await site.goOffline();
  const killed = hub.pid;
  await hub.restart();
  await hub.waitForLink("offline");
  say(`Process ${killed} is gone. Process ${hub.pid} has never reached the cloud.`);

  step("Read them again");
  const offline = await readAndShow(hub);
  const fromCache = offline.every((answer) => source(answer) === "cache");
  claim(fromCache && isDeepStrictEqual(objects(offline), objects(online)), "The same objects, served from disk.");
  const unknown = await hub.request("GET", "/apis/node.k8s.io/v1/runtimeclasses");
  claim(unknown.status === 503, "A list that was never read is a 503, not an empty list.");

  step("Watch the pods, while they change in the cloud during the outage");
  const watch = await hub.watch(`${PODS}&resourceVersion=${offline[1].json.metadata.resourceVersion}`);
  await cp.admin.delete(pod("camera"));
  await cp.admin.patch(pod("till"), { metadata: { labels: { version: "2" } } });
  await cp.admin.create(pod("scales", { nodeName: NODE }));
  await cp.admin.patch(configMap("prices"), { data: { coffee: "2.60" } });
  say("In the cloud: camera is deleted, till is relabelled, scales is added, and coffee goes up.");

  step("Restore the link");
  await site.goOnline();
  await watch.waitFor((event) => event.object.metadata?.name === "scales");
  claim(!watch.ended, `The watch stayed open, and got: ${watch.changes.join(", ")}.`);
  watch.close();
  const caughtUp = await readAndShow(hub);
  claim(isDeepStrictEqual(objects(caughtUp), objects(await readAll(site.direct))), "The node has caught up.");
}

import { expect, test } from "vitest";
import { names } from "../hub/kubelet-requests.js";
import { useCloud } from "../hub/setup.js";
import { configMap, namespace, PROTOBUF, until } from "../lab/index.js";

const cloud = useCloud();
const MERGE = { "content-type": "application/merge-patch+json" };

async function withConfigMaps(ns, teams) {
  const site = await cloud.mightySite();
  await cloud.cp.admin.create(namespace(ns));
  for (const [name, team] of Object.entries<string>(teams))
    await cloud.cp.admin.create(configMap(name, { value: "old" }, { namespace: ns, labels: { team } }));
  async function write(method, path, body?) {
    const answer = await site.hub.request(method, path, { body, headers: method === "PATCH" ? MERGE : {} });
    expect(answer.status, answer.text).toBeLessThan(300);
    return answer.json;
  }
  return { ...site, write, path: `/api/v1/namespaces/${ns}/configmaps`, get: (path) => site.hub.request("GET", path) };
}

test("a client reads its own create, update, delete and deletecollection when the link drops right after, and after a kill", async () => {
  const teams = { kept: "a", updated: "a", moved: "a", deleted: "a", batch1: "b", batch2: "b" };
  const { hub, link, path, get, write } = await withConfigMaps("own", teams);
  const [teamA, teamB] = ["a", "b"].map((team) => `${path}?labelSelector=team%3D${team}`);
  for (const each of [path, teamA, teamB, `${path}/deleted`]) await get(each);
  const created = await write("POST", path, configMap("created", {}, { namespace: "own", labels: { team: "a" } }));
  const updated = await write("PATCH", `${path}/updated`, { data: { value: "new" } });
  await write("DELETE", `${path}/deleted`);
  await write("DELETE", teamB);
  const moved = await write("PATCH", `${path}/moved`, { metadata: { labels: { team: "b" } } });
  await link.cut();

  for (const killed of [false, true]) {
    if (killed) await hub.restart();
    for (const object of [created, updated, moved])
      expect((await get(`${path}/${object.metadata.name}`)).json).toEqual(object);
    for (const name of ["deleted", "batch1", "batch2"]) expect((await get(`${path}/${name}`)).status).toBe(404);
    const all = await get(path);
    expect(names(all)).toEqual(["created", "kept", "moved", "updated"]);
    expect(all.json.items.at(-1).data).toEqual({ value: "new" });
    expect(names(await get(teamA))).toEqual(["created", "kept", "updated"]);
    expect(names(await get(teamB))).toEqual(["moved"]);
  }
});

test("after each scale, the old replica count is never served, also after a kill", async () => {
  const { hub, goOffline } = await cloud.mightySite();
  const labels = { app: "scaled" };
  const template = { metadata: { labels }, spec: { containers: [{ name: "main", image: "none" }] } };
  const spec = { replicas: 1, selector: { matchLabels: labels }, template };
  await cloud.cp.admin.create({ apiVersion: "apps/v1", kind: "Deployment", metadata: { name: "scaled" }, spec });
  const list = "/apis/apps/v1/namespaces/default/deployments";
  const reads = () => Promise.all([list, `${list}/scaled`].map((path) => client.request("GET", path)));
  const client = hub.withHeaders({ accept: PROTOBUF });
  for (const replicas of [2, 3]) {
    expect((await reads()).map(({ status }) => status)).toEqual([200, 200]);
    const scaled = await hub.request("PATCH", `${list}/scaled/scale`, { body: { spec: { replicas } }, headers: MERGE });
    expect(scaled.status).toBe(200);
  }
  await goOffline();
  for (const killed of [false, true]) {
    if (killed) await hub.restart();
    // The answer to a scale does not hold the Deployment, so the hub knows only that its copy is out of date.
    expect((await reads()).map(({ status }) => status)).toEqual([503, 503]);
  }
});

test("a watch from a list that shows the client's own writes never replays what came before them", async () => {
  const { hub, path, get, write, goOffline, goOnline } = await withConfigMaps("corrected", { only: "a" });
  await get(path);
  for (const value of ["first", "second"]) await write("PATCH", `${path}/only`, { data: { value } });
  await goOffline();
  // This selector has no view of its own: the list comes from the wider one, and the later watch from a new one.
  const narrow = `${path}?labelSelector=team%3Da`;
  const { items, metadata } = (await get(narrow)).json;
  expect(items[0].data).toEqual({ value: "second" });
  const resume = (query) => hub.watch(`${query}&resourceVersion=${metadata.resourceVersion}`);
  const openedOffline = await resume(narrow);
  await goOnline();
  await until(() => openedOffline.ended, "the offline watch to end");
  await hub.restart();
  await hub.waitForLink("online");
  for (const watch of [openedOffline, await resume(narrow), await resume(`${path}?watch=true`)]) {
    await until(() => watch.changes.length > 0, "an event");
    expect(watch.changes).toEqual(["ERROR 410"]);
  }
  const again = (await get(`${narrow}&resourceVersion=${metadata.resourceVersion}`)).json;
  const watch = await hub.watch(`${narrow}&resourceVersion=${again.metadata.resourceVersion}`);
  await write("PATCH", `${path}/only`, { data: { value: "third" } });
  await watch.waitFor(({ type }) => type !== "BOOKMARK");
  expect([again.items[0], watch.events.at(-1).object].map(({ data }) => data.value)).toEqual(["second", "third"]);
});

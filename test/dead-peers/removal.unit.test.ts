import { expect, test } from "vitest";
import { Removal } from "../../src/dead-peers/removal.js";
import { groupsOn } from "../../src/dead-peers/site-endpoints.js";
import type { RawObject } from "../../src/kube/index.js";

function raw(name: string, rest: object, metadata = {}): RawObject {
  const text = JSON.stringify({ metadata: { name, namespace: "shop", ...metadata }, ...rest });
  return { name, namespace: "shop", uid: name, version: 1, raw: Buffer.from(text) };
}

/** A slice of the Service `web`. Each entry is a node's name, and may go on with `unready` or `terminating`. */
function slice(name: string, entries: string[], addressType = "IPv4"): RawObject {
  const endpoints = entries.map((entry) => {
    const [nodeName, state] = entry.split(" ");
    return { nodeName, addresses: ["10.1.0.1"], conditions: { ready: !state, serving: state !== "unready" } };
  });
  return raw(name, { addressType, endpoints }, { labels: { "kubernetes.io/service-name": "web" } });
}

function removalFor(objects: { slice?: RawObject[]; endpoints?: RawObject[]; services?: RawObject[] }): Removal {
  const view = (items: RawObject[] = []) => [{ items, representation: "json" as const, checkpoint: 1 }];
  const views = { slice: view(objects.slice), endpoints: view(objects.endpoints), services: view(objects.services) };
  const site = new Set(["dead", "dead-not", "self"]);
  return new Removal(new Set(["dead"]), groupsOn(site, views), site);
}

function served(slices: RawObject[], services?: RawObject[]): string[][] {
  const removal = removalFor({ slice: slices, services });
  return slices.map((item) =>
    JSON.parse(removal.apply(item, "json", "slice").raw.toString()).endpoints.map(({ nodeName }) => nodeName),
  );
}

test("a dead node's endpoints go if another serves, in any slice of the Service", () => {
  expect(served([slice("a", ["dead", "dead-not", "dead unready"])])).toEqual([["dead-not"]]);
  expect(served([slice("a", ["dead"]), slice("b", ["elsewhere"])])).toEqual([[], ["elsewhere"]]);
  expect(served([slice("a", ["dead", "self terminating"])])).toEqual([["self"]]);
});

test("they stay if no other would serve the client", () => {
  expect(served([slice("a", ["dead"]), slice("b", ["dead", "self unready"])])).toEqual([["dead"], ["dead", "self"]]);
  expect(served([slice("a", ["dead", "self"]), slice("b", ["dead"], "IPv6")])).toEqual([["self"], ["dead"]]);
  const byPool = raw("web", {}, { annotations: { "openyurt.io/topologyKeys": "openyurt.io/nodepool" } });
  expect(served([slice("a", ["dead", "elsewhere"])], [byPool])).toEqual([["dead", "elsewhere"]]);
  expect(served([slice("a", ["dead", "self"])], [byPool])).toEqual([["self"]]);
  expect(removalFor({ slice: [slice("a", ["dead"])] }).keptServices).toEqual(["shop/web"]);
});

test("an Endpoints object loses its empty lists and subsets", () => {
  const [dead, self] = ["dead", "self"].map((nodeName) => ({ ip: "10.1.0.1", nodeName }));
  const web = raw("web", { subsets: [{ addresses: [dead] }, { addresses: [dead, self], notReadyAddresses: [dead] }] });
  const db = raw("db", { subsets: [{ addresses: [dead], notReadyAddresses: [self] }] });
  const removal = removalFor({ endpoints: [web, db] });
  expect(JSON.parse(removal.apply(web, "json", "endpoints").raw.toString()).subsets).toEqual([{ addresses: [self] }]);
  expect(removal.apply(db, "json", "endpoints")).toBe(db);
});

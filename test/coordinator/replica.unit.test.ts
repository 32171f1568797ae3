import { expect, test } from "vitest";
import { encodeJson, Keys } from "../../src/coordinator/etcd/keys.js";
import { Roster } from "../../src/coordinator/membership/roster.js";
import { type Head, toStoredHead } from "../../src/coordinator/replica/replica.js";

const HEAD: Head = {
  representation: "json",
  listEnvelope: { apiVersion: "v1", kind: "ServiceList" },
  generation: "a1",
  restoreEpoch: "b2",
  lastChangeVersion: 109,
  logStartVersion: 90,
  base: 100,
  checkpoint: 120,
  confirmedAt: 1,
  cluster: "c3",
  aliases: [],
  count: 2,
  bytes: 3,
  digest: 4,
  logged: { bytes: 5, batches: 2 },
};
/** As text, so that no renaming of identifiers can change it. */
const STORED = JSON.parse(`{
  "form": "json", "shell": { "apiVersion": "v1", "kind": "ServiceList" }, "line": "a1", "restored": "b2",
  "changedAt": 109, "floor": 90, "base": 100, "checkpoint": 120, "confirmedAt": 1, "cluster": "c3", "aliases": [],
  "count": 2, "bytes": 3, "digest": 4, "logged": { "bytes": 5, "batches": 2 }
}`);

test("a head is written and read with the field names of pool keys v1", () => {
  expect(toStoredHead(HEAD)).toEqual(STORED);
  const roster = new Roster(new Keys("/test", "pool"));
  const key = roster.keys.head("services");
  roster.apply([{ key, value: encodeJson(key, STORED), revision: 1, lease: "" }]);
  expect(roster.head("services")).toEqual(HEAD);
});

/** Constrained impersonation came in Kubernetes 1.35, which the lab lacks. This server follows its source. */
import { Readable } from "node:stream";
import { expect, test } from "vitest";
import type { CloudRequest } from "../../src/cloud/index.js";
import { Impersonation, NotEnrolled } from "../../src/gateway/impersonation.js";

const NODE = { name: "shop", groups: ["system:nodes"] };
const USER = { "impersonate-user": "system:node:shop" };
const NODES_OWN = Buffer.from('secrets "x" is forbidden: User "system:node:shop" cannot get resource "secrets"');

function serverWith(allows: "constrained" | "list" | "nothing") {
  const server = { allows, reviews: 0, now: 0 };
  const request = async ({ headers }: CloudRequest) => {
    server.reviews++;
    const named = headers["impersonate-group"] as string[] | undefined;
    const groups = { constrained: named ? undefined : ["system:nodes"], list: named ?? [], nothing: undefined };
    const userInfo = { username: headers["impersonate-user"], groups: groups[server.allows] };
    const body = Readable.from([Buffer.from(JSON.stringify({ status: { userInfo } }))]);
    return { status: userInfo.groups ? 201 : 403, headers: {}, body };
  };
  return { server, impersonation: new Impersonation({ request }, { now: () => server.now }) };
}

test("under constrained impersonation only the user is named, and the next node needs one review", async () => {
  const { server, impersonation } = serverWith("constrained");
  const all = await Promise.all([1, 2, 3].map(() => impersonation.headersFor(NODE)));
  expect([all, server.reviews]).toEqual([[USER, USER, USER], 2]);
  await impersonation.headersFor({ ...NODE, name: "next" });
  expect(server.reviews).toBe(3);
  await impersonation.confirmRefusal(NODE, USER, NODES_OWN);
  await expect(impersonation.headersFor({ ...NODE, groups: ["system:nodes", "tills"] })).rejects.toThrow("tills");
});

test("after a change to the list, the 403 for a node that lost its group is not the node's", async () => {
  const { server, impersonation } = serverWith("constrained");
  const used = await impersonation.headersFor(NODE);
  server.allows = "list";
  await expect(impersonation.confirmRefusal(NODE, used, NODES_OWN)).rejects.toThrow(NotEnrolled);
  expect(await impersonation.headersFor(NODE)).toEqual({ ...USER, "impersonate-group": ["system:nodes"] });
});

test("a refusal is the gateway's if it says so though the right is back, or has no words and the right is gone", async () => {
  const { server, impersonation } = serverWith("list");
  const used = await impersonation.headersFor(NODE);
  const words = Buffer.from('User "gateway" cannot impersonate-on:arbitrary-node:get resource "secrets"');
  await expect(impersonation.confirmRefusal(NODE, used, words)).rejects.toThrow(NotEnrolled);
  server.allows = "nothing";
  await expect(impersonation.confirmRefusal(NODE, used, Buffer.alloc(0))).rejects.toThrow(NotEnrolled);
  server.allows = "list";
  await expect(impersonation.headersFor(NODE)).rejects.toThrow(NotEnrolled);
  server.now += 2_000;
  expect(await impersonation.headersFor(NODE)).toEqual(used);
});

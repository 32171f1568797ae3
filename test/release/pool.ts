/** A pool's keys as a release wrote them, with what a member of that release answered from them. */
import { deepStrictEqual } from "node:assert";
import { poolFlags } from "../coordinator/pool.js";
import { type ControlPlane, type Etcd, type Json, startEtcd, startHub, startSite, until } from "../lab/index.js";
import { type Build, unreachableCloud, WITHOUT_BOOT_ID } from "./build.js";
import { answerTo, type Question } from "./cache.js";
import { type Deployment, LEADER, POOL, POOLED_READS } from "./deployment.js";
import { type Files, pack, unpack } from "./fixtures.js";

const MEMBER = "till-3";

interface KeptPool {
  /** As etcd's JSON gateway gives them. */
  keys: { key: string; value: string; lease?: string }[];
  /** A member's cache, which names the cluster and has none of the pool's views. */
  cache: Files;
  questions: Question[];
}

async function call(etcd: Etcd, method: string, body: object): Promise<Json> {
  const { status, text, json } = await etcd.client.request("POST", `/v3/${method}`, { body });
  if (status !== 200) throw new Error(text);
  return json;
}

/** Starts a member with no cloud, as in a pool whose other hubs are yet to be upgraded. */
export async function joinPool(build: Build, { keys, cache, questions }: KeptPool) {
  const etcd = await startEtcd();
  for (const ID of new Set(keys.flatMap(({ lease }) => lease ?? []))) await call(etcd, "lease/grant", { ID, TTL: 600 });
  for (const entry of keys) await call(etcd, "kv/put", entry);
  const options = { command: build.main, nodeName: MEMBER, cacheDir: unpack(cache), args: poolFlags(POOL, etcd.url) };
  const hub = await startHub({ ...options, kubeconfig: await unreachableCloud() });
  try {
    await until(async () => (await hub.status()).pool.role !== "pending", "the hub to join");
    const answers = await Promise.all(questions.map((question) => answerTo(hub, question)));
    const { role, leader } = (await hub.status()).pool;
    const overview = (await hub.management.request("GET", "/v1/pool")).json;
    return { role, leader, answers, others: overview.members.filter(({ name }) => name !== MEMBER) };
  } finally {
    await Promise.all([hub.kill(), etcd.kill()]);
  }
}

export async function writePool(build: Build, cp: ControlPlane, { pool }: Deployment) {
  const member = await startSite(cp, { command: build.main, nodeName: MEMBER, env: WITHOUT_BOOT_ID });
  await member.hub.request("GET", `/api/v1/nodes/${MEMBER}`);
  await member.hub.stop();
  await member.stop();
  const { kvs } = await call(pool.etcd, "kv/range", { key: "AA==", range_end: "AA==" });
  const keys = kvs.map(({ key, value, lease }) => ({ key, value, lease }));
  const written = { keys, cache: pack(member.hub.cacheDir), questions: POOLED_READS };
  const joined = await joinPool(build, written);
  const unanswered = joined.answers.filter(({ status }) => status !== 200);
  deepStrictEqual([joined.leader, joined.others.length, unanswered], [LEADER, 2, []]);
  return { ...written, joined };
}

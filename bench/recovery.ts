/** What a start costs on a healthy store, on one that cannot be opened, and on a damaged one. See docs/internals/cache.md. */
import { randomUUID } from "node:crypto";
import { cpSync, mkdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { nodePrincipal } from "../src/cache/principal.js";
import { verifyStore } from "../src/storage/leveldb/verify.js";
import { TYPE } from "../test/cache/world.js";
import { endpointSlice, scratchDir } from "../test/lab/index.js";
import { Stocked } from "../test/storage/filled-storage.js";

const principal = nodePrincipal("kube-proxy");
const query = { ...TYPE, namespace: "", labels: [], fields: [] };
const listEnvelope = { apiVersion: "v1", kind: "ConfigMapList", itemKind: "ConfigMap" };
const spec = { identity: principal.identity, query, asked: "json", single: false } as const;

function slice(index: number) {
  const [name, uid] = [`slice-${index}`, randomUUID()];
  const endpoints = Array.from({ length: 6 }, (_, at) => ({
    addresses: [`10.${at}.${index >> 8}.${index & 255}`],
    targetRef: { kind: "Pod", namespace: "default", name: `${name}-${at}`, uid: randomUUID() },
  }));
  const raw = Buffer.from(JSON.stringify(endpointSlice(name, name, endpoints)));
  return { namespace: "default", name, uid, version: index + 1, raw, bare: false };
}

async function cpuMs(work: () => Promise<unknown>): Promise<number> {
  const before = process.cpuUsage();
  await work();
  const { user, system } = process.cpuUsage(before);
  return Math.round((user + system) / 1000);
}

const STATES: Record<string, (store: string) => void> = {
  healthy: () => {},
  "cannot be opened": (store) => {
    rmSync(join(store, "LOCK"));
    mkdirSync(join(store, "LOCK"));
  },
  damaged: (store) => rmSync(join(store, "CURRENT")),
};

for (const count of [5_000, 50_000]) {
  const original = await Stocked.open();
  const items = Array.from({ length: count }, (_, index) => slice(index));
  const view = await original.storage.catalog.ensure(spec);
  await view.replace(principal, { representation: "json", listEnvelope, checkpoint: count }, items);
  await original.close();
  const costs = { "the check alone": await cpuMs(() => verifyStore(join(original.folder, "edgehub/bulk.db"))) };
  for (const [state, prepare] of Object.entries(STATES)) {
    const started = new Stocked(scratchDir("recovery"));
    cpSync(join(original.folder, "edgehub"), join(started.folder, "edgehub"), { recursive: true });
    prepare(join(started.folder, "edgehub/bulk.db"));
    costs[state] = await cpuMs(async () => {
      await started.storage.open();
      const found = (await started.storage.catalog.find(spec)?.read())?.sorted().length;
      if (found !== count) throw new Error(`${state}: ${found} of ${count} objects`);
    });
    await started.close();
  }
  console.log(`${count} objects, ${Math.round(view.record.bytes / 1e6)} MB; CPU ms to open and read them:`, costs);
}

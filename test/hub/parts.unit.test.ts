/** Faults that depend on an order of events which cannot be arranged from outside the process. */
import { once } from "node:events";
import { createServer } from "node:http";
import { Readable } from "node:stream";
import { pino } from "pino";
import { expect, onTestFinished, test, vi } from "vitest";
import { Emitter } from "../../src/base/async/emitter.js";
import { Problems } from "../../src/base/runtime/problems.js";
import { Runtime } from "../../src/base/runtime/runtime.js";
import { nodePrincipal } from "../../src/cache/principal.js";
import { parseRequest } from "../../src/kube/request/request.js";
import { EventQueue } from "../../src/offline-writes/journal/event-queue.js";
import { JOURNAL_BOUNDS, Journal } from "../../src/offline-writes/journal/journal.js";
import { Pipeline } from "../../src/proxy/pipeline.js";
import { bufferedResponse } from "../../src/proxy/response.js";
import { staleIfError } from "../../src/proxy/stale-if-error.js";
import { Client, until } from "../lab/index.js";
import { Stocked } from "../storage/filled-storage.js";

const log = pino({ enabled: false });

test("a read whose client has gone before it began fetches nothing", async () => {
  const fromCloud = vi.fn(async () => "list");
  const context = { request: parseRequest("GET", "/api/v1/pods"), signal: AbortSignal.abort(new Error("gone")) };
  await expect(staleIfError(context, fromCloud, async () => undefined)).rejects.toThrow("gone");
  expect(fromCloud).not.toHaveBeenCalled();
});

test("equal writes do not share the request by which middleware may key its state", async () => {
  const requests = new Set();
  const around = async ({ request }) => {
    requests.add(request);
    return bufferedResponse({ source: "cloud" }, 200, {}, Buffer.alloc(0));
  };
  const metrics = { countResponse: () => () => {} };
  const pipeline = new Pipeline({ fairQueue: around, middleware: [], transformers: [], cacheFor() {}, metrics, log });
  const server = createServer((message, response) =>
    pipeline.handle(() => nodePrincipal("kubelet"), message, response, performance.now()),
  );
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  const client = new Client({ url: `http://127.0.0.1:${server.address().port}` });
  await Promise.all([1, 2, 3].map(() => client.request("PATCH", "/api/v1/namespaces/a/pods/b/status")));
  expect(requests.size).toBe(3);
});

test("a task that fails after a long good run is restarted as promptly as at its first failure", async () => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const runtime = new Runtime("silent");
  let starts = 0;
  runtime.start("task", async () => {
    starts++;
    await new Promise((resolve) => setTimeout(resolve, 3_600_000));
    throw new Error("a rare fault");
  });
  void runtime.serve();
  await vi.advanceTimersByTimeAsync(10 * (3_600_000 + 1_000));
  expect(starts).toBe(11);
});

async function openQueue(folder?: string) {
  const stocked = await Stocked.open(folder);
  onTestFinished(() => stocked.close());
  const store = stocked.storage.stores.essential;
  const [table, outbox] = ["journal-v1", "outbox"].map((name) =>
    stocked.storage.table(name, "essential", JOURNAL_BOUNDS, false),
  );
  const problems = new Problems(log);
  const delivered = [];
  const request = async ({ body }) => {
    delivered.push(String(body));
    return { status: 201, headers: {}, body: Readable.from([]) };
  };
  const cloud = { link: { state: "online" }, linkChanged: new Emitter(), request };
  const queue = new EventQueue(cloud, new Journal(table, store, problems), new Journal(outbox, store, problems), log);
  const run = () => {
    const stop = new AbortController();
    onTestFinished(() => stop.abort());
    void queue.run(stop.signal);
  };
  const take = (text) =>
    queue.enqueue({ path: "/", contentType: "", client: "", resource: "", body: Buffer.from(text) });
  return { stocked, store, table, take, run, delivered };
}

test("the journal takes events again after one has met an error", async () => {
  const { table, take } = await openQueue();
  vi.spyOn(table, "put").mockRejectedValueOnce(new Error("a fault"));
  await expect(take("first")).rejects.toThrow("a fault");
  expect(await take("second")).toBe(true);
});

test("a start with an unreadable store costs no acknowledged event, and delivery begins once it can be read", async () => {
  const before = await openQueue();
  expect(await before.take("acknowledged")).toBe(true);
  const { stocked, store, table, take, run, delivered } = await openQueue(before.stocked.copy());
  const faults = [
    vi.spyOn(store, "readable", "get").mockReturnValue(false),
    ...["scan", "get", "write"].map((method) => vi.spyOn(store, method).mockRejectedValue(new Error("EIO"))),
  ];
  run();
  expect(await take("refused")).toBe(false);
  for (const fault of faults) fault.mockRestore();
  await table.repair();
  expect(await (await openQueue(stocked.copy())).table.keys()).toHaveLength(1);
  await until(() => delivered.length > 0, "a delivery", 10_000);
  expect(delivered).toEqual(["acknowledged"]);
});

test("a write whose sync fails after a slow disk has taken it is refused, and leaves nothing behind", async () => {
  const { store, table, take } = await openQueue();
  vi.spyOn(store, "settled").mockImplementationOnce(async () => {
    vi.spyOn(store, "writable", "get").mockReturnValueOnce(false);
  });
  expect(await take("unsynced")).toBe(false);
  expect(await table.keys()).toEqual([]);
});

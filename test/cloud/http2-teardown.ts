/** A program that ends calls and connections from within their own answers, many times. It prints how many. */
import { Emitter, Problems } from "../../src/base/index.js";
import { CloudClient } from "../../src/cloud/cloud.js";
import { Etcd, keysUnder } from "../../src/coordinator/etcd/client.js";

const { kind, url, credentials, rounds } = JSON.parse(process.env.TEARDOWN as string);
const ignore = () => {};

async function etcdRound(round: number) {
  const etcd = await Etcd.connect(new URL(url), { ca: "", cert: "", key: "" });
  const stop = new AbortController();
  const { revision } = await etcd.read(keysUnder("/a/"));
  const watch = etcd.watch(keysUnder("/a/"), revision, () => round % 4 === 1 && stop.abort(), stop.signal);
  const calls = ["0", "12345", "0"].flatMap((lease, at) => [
    etcd.write([], [{ put: `/a/${at}`, value: Buffer.alloc(round % 4 === 2 ? 40_000 : 10), lease }]),
    etcd.renew("12345"),
    etcd.read(keysUnder("/a/"), true),
  ]);
  await Promise.all(calls).catch(ignore);
  stop.abort();
  etcd.close();
  await Promise.allSettled([watch, ...calls]);
}

async function cloudRound(round: number) {
  const log = { debug: ignore, info: ignore, warn: ignore, error: ignore };
  const cloud = new CloudClient({
    ...{ servers: [new URL(url)], balance: "priority", env: {}, userAgent: "test", log, onTraffic: ignore },
    credentials: { current: () => credentials, changed: new Emitter() },
    problems: new Problems(log),
  });
  const [stop, cancel] = [new AbortController(), new AbortController()];
  const running = cloud.run(stop.signal);
  const request = async (method, path, body?) => {
    const account = { client: "test", resource: "any", verb: "any" };
    const options = { method, path, body, account, headers: {}, signal: cancel.signal };
    const response = await cloud.request({ credentialMode: "node", ...options });
    response.body.on("error", ignore);
    if (round % 3 === 0) response.body.destroy();
    else await response.body.toArray();
  };
  await request("GET", "/version");
  const calls = [1, 2, 3].flatMap(() => [
    request("GET", "/api/v1/namespaces?watch=true"),
    request("POST", "/api/v1/nothing", Buffer.alloc(200_000)),
    request("GET", "/api/v1/namespaces"),
  ]);
  await Promise.any(calls);
  (round % 2 ? stop : cancel).abort();
  if (round % 2 === 0) await Promise.allSettled(calls);
  stop.abort();
  await Promise.allSettled([running, ...calls]);
}

for (let round = 0; round < rounds; round++) await (kind === "etcd" ? etcdRound : cloudRound)(round);
console.log(rounds);

import { fork } from "node:child_process";
import { once } from "node:events";
import { type ClientHttp2Session, connect } from "node:http2";
import { fileURLToPath } from "node:url";
import { EMPTY, Exchange, FIRST_SLOT, PATHS } from "../../src/gateway-api/index.js";
import type { Target } from "../../test/lab/index.js";

export const LARGE = { namespace: "large", count: 4, bytes: 400_000 };
export const GREED = { unread: 2_000, readers: 8 };
const STREAMS_A_CONNECTION = 250;
const LIST = `/api/v1/namespaces/${LARGE.namespace}/configmaps`;

/** It has a process of its own, or it would hold up the simulated hubs itself. The result ends it. */
export async function startGreedyHub(port: number, target: Target): Promise<() => Promise<number>> {
  const child = fork(fileURLToPath(import.meta.url), { execArgv: ["--import", "tsx"] });
  child.send({ port, target });
  await once(child, "message");
  return async () => {
    child.send("end");
    return (await once(child, "message"))[0];
  };
}

/** Asks for large objects and lists that it never reads, and reads more as fast as it can. */
function beGreedy(port: number, { ca, cert, key }: Target): () => Promise<number> {
  const sessions: ClientHttp2Session[] = [];
  const open = (settings = {}) => {
    sessions.push(connect(`https://127.0.0.1:${port}`, { ca, cert, key, settings }).on("error", () => {}));
    return sessions.at(-1);
  };
  const ask = (session: ClientHttp2Session, path: string) => {
    const head = { mode: "node", method: "GET", path: `${path}?resourceVersion=0`, headers: {} } as const;
    const stream = session.request({ ":method": "POST", ":path": PATHS.api }).on("error", () => {});
    return stream.end(new Exchange(FIRST_SLOT).encodeRequest(0, 0, { head, authorization: "", body: EMPTY }));
  };
  let answersRead = 0;
  const reader = open();
  const reading = Array.from({ length: GREED.readers }, async () => {
    for (; !reader.destroyed && !reader.closed; answersRead++) await once(ask(reader, LIST).resume(), "close");
  });
  for (let index = 0; index < GREED.unread; index++) {
    const session = index % STREAMS_A_CONNECTION === 0 ? open({ initialWindowSize: 0 }) : sessions.at(-1);
    ask(session, index % 2 ? LIST : `${LIST}/large-0`);
  }
  const ended = Promise.allSettled(reading);
  return async () => {
    for (const session of sessions) session.destroy();
    await ended;
    return answersRead;
  };
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  process.once("disconnect", () => process.exit());
  const [{ port, target }] = await once(process, "message");
  const end = beGreedy(port, target);
  process.send("started");
  await once(process, "message");
  process.send(await end(), () => process.exit());
}

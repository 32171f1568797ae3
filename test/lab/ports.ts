import { randomInt } from "node:crypto";
import { createServer, type Server } from "node:net";

/** Below the kernel's range for outgoing connections, so that a stopped server finds its port free again. */
const FIRST_PORT = 20_000;
const BLOCK_SIZE = 100;
const BLOCKS = 120;

const unused: number[] = [];

/** A loopback port that no other lab on this machine is given while this process lives. */
export async function freePort(): Promise<number> {
  for (;;) {
    const port = unused.shift();
    if (port === undefined) {
      await claimBlock();
      continue;
    }
    const probe = await tryListen(port);
    if (probe) return new Promise((resolve) => probe.close(() => resolve(port)));
  }
}

/** Listening on a block's first port is the claim: atomic, and given up by dying. */
async function claimBlock(): Promise<void> {
  const start = randomInt(BLOCKS);
  for (let step = 0; step < BLOCKS; step++) {
    const first = FIRST_PORT + ((start + step) % BLOCKS) * BLOCK_SIZE;
    const claim = await tryListen(first);
    if (!claim) continue;
    claim.unref();
    for (let port = first + 1; port < first + BLOCK_SIZE; port++) unused.push(port);
    return;
  }
  throw new Error(`No free ports from ${FIRST_PORT} up`);
}

function tryListen(port: number): Promise<Server | undefined> {
  return new Promise((resolve) => {
    const server = createServer((socket) => socket.destroy());
    server.once("error", () => resolve(undefined)).listen(port, "127.0.0.1", () => resolve(server));
  });
}

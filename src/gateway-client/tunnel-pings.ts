/**
 * Lets a large output reach the end of a slow link. The runtime and kubelet close an exec's connection as soon as its
 * last byte is in a socket's buffer. The client's next ping then draws a TCP reset, which discards those buffers and
 * cuts `kubectl cp` short. A client sends no ping until the last is answered, so holding one back is enough.
 */
import type { Socket } from "node:net";
import type { Duplex } from "node:stream";

/** A SPDY ping has 12 bytes, in up to four TLS records. More input than this is real, and passes. */
const PING_BYTES = 128;
/** After real input, all input passes for this long, so that the end of a message is not held. */
const PASS_MS = 1_000;
const POLL_MS = 100;

/** While kubelet's output waits for the link, holds back input that is no larger than a ping. Call it before piping. */
export function holdPings(tunnel: Duplex, kubelet: Socket): void {
  let passUntil = 0;
  let timer: NodeJS.Timeout | undefined;
  const release = (): void => {
    clearInterval(timer);
    timer = undefined;
    kubelet.uncork();
  };
  tunnel.on("data", (chunk: Buffer) => {
    if (kubelet.writableLength + chunk.length > PING_BYTES) passUntil = performance.now() + PASS_MS;
    if (performance.now() < passUntil) release();
    else if (!timer && tunnel.writableNeedDrain) {
      kubelet.cork();
      timer = setInterval(() => tunnel.writableNeedDrain || release(), POLL_MS);
    }
  });
}

import type { IncomingMessage } from "node:http";
import { setImmediate as nextTurn } from "node:timers/promises";
import { Cancellation, parseDuration } from "../../base/index.js";
import type { Principal } from "../../cache/index.js";
import { type ApiRequest, failure, StatusError } from "../../kube/index.js";
import { LIMITS } from "../limits/limits.js";

/** A write that has waited less than this is streamed on as it comes. */
const LONG_WAIT_MS = 500;

/**
 * Keeps a write that its client has given up from reaching the cloud, where a late heartbeat would make a dead kubelet
 * look alive. The transport calls `throwIfAborted` just before it sends, so that also checks the client and its
 * `timeout`. A write that was sent in time is left to the server's own timeout.
 */
export class WriteSignal extends Cancellation {
  private readonly deadline: number;

  constructor(
    private readonly message: IncomingMessage,
    request: ApiRequest,
    private readonly arrivedAt: number,
  ) {
    super();
    // The parameters of a proxied request are meant for the pod, Service or node behind it.
    const isForServer = request.kind === "resource" && !request.subresource.startsWith("proxy");
    const timeout = (isForServer && parseDuration(request.params.get("timeout") ?? "")) || 0;
    this.deadline = timeout > 0 ? arrivedAt + timeout : Infinity;
  }

  override throwIfAborted(): void {
    super.throwIfAborted();
    // Node ends its own side as soon as it reads the client's FIN, but reports the close later.
    if (!this.message.socket.writable) throw new StatusError(failure(503, "the client has gone"));
    if (performance.now() >= this.deadline)
      throw new StatusError(failure(504, "Timeout: the request's timeout passed in Edge Hub, and it was not sent on"));
  }

  /** Reads on to the client's FIN, if there is one behind the request. `willWait` says that the cloud is not ready. */
  async checkClient(principal: Principal, willWait: boolean): Promise<void> {
    const { message } = this;
    const readsAhead = (willWait || performance.now() - this.arrivedAt > LONG_WAIT_MS) && this.bufferBody(principal);
    let buffered: number;
    do {
      buffered = message.readableLength;
      await nextTurn();
    } while (readsAhead && message.readableLength > buffered);
    this.throwIfAborted();
  }

  /** Node stops reading at a full buffer. Asking for more than the body has enlarges that buffer, and takes nothing. */
  private bufferBody({ memoryBudget }: Principal): boolean {
    const { message } = this;
    const length = Number(message.headers["content-length"] ?? LIMITS.bodyBytes);
    if (message.complete || length > LIMITS.bodyBytes || memoryBudget?.meter(this)?.tryTake(length) === false)
      return false;
    message.read(length + 1);
    return true;
  }
}

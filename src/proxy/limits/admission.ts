/** Admits an authenticated request, or refuses it if its sender is over a quota. Kubelet has reserved capacity. */
import type { IncomingMessage, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import type { Principal } from "../../cache/index.js";
import { failure, StatusError } from "../../kube/index.js";
import { isUpgrade } from "../server/upgrade.js";
import { FairQueue } from "./fair-queue.js";
import { headersTooLarge, LIMITS } from "./limits.js";
import type { MemoryBudgets } from "./memory-budgets.js";
import { KUBELET, Quota, type QuotaKey, quotaKeyOf } from "./quota.js";
import type { UnreadResponses } from "./unread.js";

/** A watch that this does not match counts as an ordinary request, whose limit is lower. */
const WATCH = /[?&]watch=(true|1)(&|$)|^\/(api|apis\/[^/]+)\/[^/]+\/watch\//;
const LOG_OR_PROXY = /\/(log|proxy)([/?]|$)/;

const GONE = new StatusError(failure(503, "the client has gone"));

export class Admission {
  readonly fairQueue = new FairQueue((quotaKey) => this.unread.checkRoom(quotaKey));
  private readonly watches = new Quota("watches", LIMITS.watches, { unit: "open watches", hint: "close some" });
  private readonly requests = new Quota("requests", LIMITS.requests, {
    unit: "requests under way",
    hint: "send fewer at once",
  });
  private readonly connections = new Quota("connections", LIMITS.connections, {
    unit: "connections",
    hint: "reuse or close some",
  });
  private readonly kubeletConnections = new Quota(
    "connections",
    { each: LIMITS.kubeletConnections, all: 0 },
    { unit: "connections of kubelet", hint: "run fewer pods" },
  );
  /** A connection counts for whoever used it first. */
  private readonly counted = new WeakSet<Socket>();

  constructor(
    private readonly budgets: MemoryBudgets,
    private readonly unread: UnreadResponses,
  ) {}

  /** Throws a `LimitError`. */
  admit(principal: Principal, message: IncomingMessage, response: ServerResponse): Principal {
    const { socket, url = "" } = message;
    // If the socket has already closed, no `close` event would release the quota.
    if (socket.destroyed) throw GONE;
    if (message.rawHeaders.length > LIMITS.headerLines * 2) throw headersTooLarge();
    const quotaKey = quotaKeyOf(principal);
    if (!this.counted.has(socket)) this.countConnection(quotaKey, socket, response);
    if (quotaKey === KUBELET) return principal;

    const isWatch = message.method === "GET" && WATCH.test(url);
    const quota = isWatch ? this.watches : this.requests;
    quota.take(quotaKey);
    const closed = this.unread.add(response, quotaKey, isWatch || isUpgrade(message) || LOG_OR_PROXY.test(url));
    response.once("close", () => {
      quota.release(quotaKey);
      closed();
    });
    principal.memoryBudget = this.budgets.budgetOf(quotaKey);
    return principal;
  }

  private countConnection(quotaKey: QuotaKey, socket: Socket, response: ServerResponse): void {
    const quota = quotaKey === KUBELET ? this.kubeletConnections : this.connections;
    try {
      quota.take(quotaKey);
    } catch (error) {
      response.shouldKeepAlive = false;
      throw error;
    }
    this.counted.add(socket);
    socket.once("close", () => quota.release(quotaKey));
  }
}

/** Lets an identified request in, or refuses it by the limits on its party. Kubelet has room that no one else can use. */
import type { IncomingMessage, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import type { Asker } from "../../cache/index.js";
import { failure, StatusError } from "../../kube/index.js";
import { isUpgrade } from "../server/upgrade.js";
import type { Holdings } from "./memory-budgets.js";
import { headersTooLarge, LIMITS } from "./limits.js";
import { KUBELET, type Party, partyOf, Quota } from "./quota.js";
import { Turns } from "./fair-queue.js";
import type { UnreadAnswers } from "./unread.js";

/** A watch that is spelt otherwise counts as a request, whose limit is lower. */
const WATCH = /[?&]watch=(true|1)(&|$)|^\/(api|apis\/[^/]+)\/[^/]+\/watch\//;
const LOG_OR_PROXY = /\/(log|proxy)([/?]|$)/;

const GONE = new StatusError(failure(503, "the client has gone"));

export class Admission {
  readonly turns = new Turns((party) => this.unread.checkRoom(party));
  private readonly watches = new Quota("watches", LIMITS.watches, { unit: "open watches", cure: "close some" });
  private readonly requests = new Quota("requests", LIMITS.requests, {
    unit: "requests under way",
    cure: "send fewer at once",
  });
  private readonly connections = new Quota("connections", LIMITS.connections, {
    unit: "connections",
    cure: "reuse or close some",
  });
  private readonly kubeletConnections = new Quota(
    "connections",
    { each: LIMITS.kubeletConnections, all: 0 },
    { unit: "connections of kubelet", cure: "run fewer pods" },
  );
  /** A connection counts for whoever used it first. */
  private readonly counted = new WeakSet<Socket>();

  constructor(
    private readonly holdings: Holdings,
    private readonly unread: UnreadAnswers,
  ) {}

  /** Throws a `LimitError`. */
  admit(asker: Asker, message: IncomingMessage, response: ServerResponse): Asker {
    const { socket, url = "" } = message;
    // It may have closed already, and then nothing would give back what is taken here.
    if (socket.destroyed) throw GONE;
    if (message.rawHeaders.length > LIMITS.headerLines * 2) throw headersTooLarge();
    const party = partyOf(asker);
    if (!this.counted.has(socket)) this.countConnection(party, socket, response);
    if (party === KUBELET) return asker;

    const isWatch = message.method === "GET" && WATCH.test(url);
    const quota = isWatch ? this.watches : this.requests;
    quota.take(party);
    const closed = this.unread.add(response, party, isWatch || isUpgrade(message) || LOG_OR_PROXY.test(url));
    response.once("close", () => {
      quota.giveBack(party);
      closed();
    });
    asker.allowance = this.holdings.allowanceOf(party);
    return asker;
  }

  private countConnection(party: Party, socket: Socket, response: ServerResponse): void {
    const quota = party === KUBELET ? this.kubeletConnections : this.connections;
    try {
      quota.take(party);
    } catch (error) {
      response.shouldKeepAlive = false;
      throw error;
    }
    this.counted.add(socket);
    socket.once("close", () => quota.giveBack(party));
  }
}

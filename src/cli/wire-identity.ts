import { messageOf } from "../base/errors.js";
import type { Listeners } from "../base/listeners.js";
import { waitAtMost } from "../base/task-group.js";
import { pause } from "../base/time.js";
import { NODE_IDENTITY } from "../cache/asker.js";
import { Refusal } from "../cache/source.js";
import { Callers, PATIENCE_MS } from "../identity/callers.js";
import { TRUST_MS } from "../identity/decisions.js";
import { PeerUsers } from "../identity/peer-user.js";
import { plainPortGuard } from "../identity/plain-port.js";
import { isNodesPods, issuedToken } from "../identity/pod-tokens.js";
import { MOST_RIGHTS, Rights } from "../identity/rights.js";
import { SelfReviews } from "../identity/self-reviews.js";
import { POOL_SCOPED, SharedViews } from "../identity/shared-views.js";
import { type Bearer, MOST_TOKENS, Tokens } from "../identity/tokens.js";
import { type ResourceType, resourcePath } from "../kube/request.js";
import { statusOf } from "../proxy/answer.js";
import type { Identify } from "../proxy/pipeline.js";
import type { coreFlags } from "./core-flags.js";
import type { Settings } from "./flags.js";
import type { Hub } from "./hub.js";
import type { identityFlags } from "./hub-flags.js";
import { USER_AGENT } from "./version.js";
import type { Sharing } from "./wire-proxy.js";

/** How soon an expired token is erased, and an open watch's right is found due. */
const UPKEEP_MS = 1_000;
/** Above any real record, so that only the count bounds these shelves. */
const RECORD_BYTES = 1_024;

export interface WiredIdentity {
  plain: Identify;
  secure: Identify;
  sharing: Sharing;
  /** The pool-scoped resources, without those that are kept off the disk. */
  sharedTypes: ResourceType[];
}

export function wireIdentity(
  hub: Hub,
  settings: Settings<typeof coreFlags & typeof identityFlags>,
  tokenRejected: Listeners<[Bearer]>,
): WiredIdentity {
  const { cloud, cache, storage, exclusions, runtime } = hub;
  const isOnline = (): boolean => cloud.link.state !== "offline";
  const shelf = (name: string, { all }: { all: number }) =>
    storage.shelf(name, "essential", { entries: all * 2, bytes: all * RECORD_BYTES });
  const reviews = new SelfReviews(cloud, USER_AGENT);
  const tokens = new Tokens(reviews, shelf("callers", MOST_TOKENS), isOnline);
  const rights = new Rights(reviews, shelf("rights", MOST_RIGHTS), isOnline);
  const nodeRights = new Rights(reviews, shelf("node-rights", MOST_RIGHTS), isOnline, TRUST_MS);
  const allowed = [0, process.geteuid?.() ?? 0, ...settings["proxy-allowed-users"]];
  const callers = new Callers(tokens, plainPortGuard(new PeerUsers(), allowed), isOnline);
  const listed = [...POOL_SCOPED, ...settings["pool-scope-resources"]].filter((type) => !exclusions.hasResource(type));
  const sharedTypes = [...new Map(listed.map((type) => [resourcePath(type), type])).values()];
  const views = new SharedViews({ types: sharedTypes, cache, rights, nodeRights, exclusions, isOnline });

  /** For work that no request waits for. Each piece is a few small questions with a time limit. */
  const aside = (work: Promise<unknown>): void =>
    void work.catch((error) => runtime.log.warn({ cause: messageOf(error) }, "a caller's record was not updated"));

  runtime.start("identity", async (signal) => {
    while (!signal.aborted) {
      rights.upkeep();
      await tokens.upkeep(isOnline() && cloud.link.state !== "connecting");
      await pause(UPKEEP_MS, signal);
    }
  });
  tokenRejected.add((bearer) => aside(tokens.doubt(bearer)));
  cache.catalog.changed.add((view, changes) => {
    if (isNodesPods(view.record.spec)) aside(tokens.podsChanged(changes));
  });
  hub.tokens.onIssued = (answer, { audiences }) => tokens.issued(issuedToken(answer), audiences.length === 0);
  const sharing: Sharing = {
    async share(asker, read, finished) {
      const visit = callers.visitOf(asker);
      if (!visit && asker.identity !== NODE_IDENTITY) return undefined;
      const shared = await views.share(asker, read, visit?.patientUntil ?? performance.now() + PATIENCE_MS, finished);
      if (visit && shared) visit.shared = shared.query;
      if (!visit || read.verb !== "watch") return shared;
      // A mirror may be fed under another token of the same user, so each watch answers for its own.
      const revoked = eitherOf(tokens.hold(visit.bearer, finished), shared?.revoked);
      return { owner: asker, query: read.query, ...shared, revoked };
    },
    sharedOwner(asker, request) {
      const owner = views.ownerOfWrite(asker, request);
      if (owner) aside(views.trim(request));
      return owner;
    },
    reviewToken: (token, audiences) => tokens.review(token, audiences),
    async around({ asker }, next) {
      const visit = callers.visitOf(asker);
      if (!visit) return next();
      // The caller's records change before it hears of the refusal, so that an outage just after finds them changed.
      const recheck = async (status: number): Promise<void> => {
        if (status === 401) await waitAtMost(PATIENCE_MS, tokens.doubt(visit.bearer));
        if (status === 403 && visit.shared) await waitAtMost(PATIENCE_MS, views.doubt(visit.asker, visit.shared));
      };
      const answer = await next().catch(async (error) => {
        if (error instanceof Refusal) await recheck(error.status);
        throw error;
      });
      await recheck(statusOf(answer));
      return answer;
    },
  };
  return {
    plain: (message) => callers.onPlainPort(message),
    secure: (message) => callers.onSecurePort(message),
    sharing,
    sharedTypes,
  };
}

/** Node 20 can collect the sources of `AbortSignal.any` before they fire. */
function eitherOf(first: AbortSignal, second: AbortSignal | undefined): AbortSignal {
  if (!second) return first;
  const either = new AbortController();
  for (const signal of [first, second]) {
    if (signal.aborted) either.abort();
    signal.addEventListener("abort", () => either.abort());
  }
  return either.signal;
}

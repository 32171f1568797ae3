import { Backoff, type Log, messageOf, type Problems, withinTime } from "../base/index.js";
import { isKubelet, readAll } from "../cache/index.js";
import { type Cloud, LinkError } from "../cloud/index.js";
import { acceptHeader, resourcePath } from "../kube/index.js";
import { AUTONOMY, TYPES } from "../node/index.js";
import { cloudStatusOf, isRequestTo, type Middleware, onWrite } from "../proxy/index.js";
import { agrees, patchItem, type Verdict, withCondition } from "./condition.js";
import type { NodeFacts } from "./node-facts.js";

export interface ReporterOptions {
  nodeName: string;
  cloud: Cloud;
  userAgent: string;
  log: Log;
  problems: Problems;
  /** Whether the Node is as the cloud has it now. */
  isLive(): boolean;
}

const STRATEGIC_MERGE = "application/strategic-merge-patch+json";
/** How long a change waits for a patch of kubelet's to ride in. An idle kubelet sends one in five minutes. */
const WAIT_FOR_KUBELET_MS = 3_000;
/** Between patches for one status, whether they fail, the message keeps changing or someone undoes them. */
const REPEAT_MS = { first: 4_000, max: 120_000 };
/** Long enough for a new connection on a slow link. A dead one fails sooner by itself. */
const PATCH_LIMIT_MS = 30_000;
const REFUSED = "autonomy-condition-refused";

/** Brings the verdict to the Node: in kubelet's status patch, or else in one of its own. It is a `WriteHook`. */
export class Reporter {
  readonly writes = { kubelet: 0, hub: 0 };
  private node: NodeFacts | undefined;
  private verdict: Verdict | undefined;
  private since = new Date();
  private differsSince: number | undefined;
  private notBefore = 0;
  private hasHeardKubelet = false;
  private readonly backoff = new Backoff(REPEAT_MS.first, REPEAT_MS.max);
  private patching: Promise<void> | undefined;

  constructor(private readonly options: ReporterOptions) {}

  get status(): string | undefined {
    return this.verdict?.status ?? this.node?.shown?.status;
  }

  /** With no `verdict`, the last one stands, unless that was `False` and so is about another wish. */
  update(node: NodeFacts | undefined, verdict: Verdict | undefined): void {
    const last = this.verdict;
    this.node = node;
    this.verdict = verdict ?? (last?.status === "False" ? undefined : last);
    if (verdict && (verdict.status !== last?.status || (verdict.status === "False" && !agrees(verdict, last)))) {
      this.options.log.info({ status: verdict.status, detail: verdict.message }, verdict.reason);
      this.since = new Date();
      this.retrySoon();
    }
    const differs = node && this.verdict && !agrees(this.verdict, node.shown);
    this.differsSince = differs ? (this.differsSince ?? performance.now()) : undefined;
    if (!differs) this.options.problems.clear(REFUSED);
  }

  retrySoon(): void {
    this.backoff.reset();
    this.notBefore = 0;
  }

  /** Adds the condition to kubelet's own patches of the Node's status. */
  readonly middleware: Middleware = onWrite(
    (request, principal) =>
      isRequestTo(request, "patch", "", TYPES.Node.resource, "status") &&
      request.name === this.options.nodeName &&
      isKubelet(principal),
    async ({ body, contentType }, send) => {
      const { node, verdict } = this;
      this.hasHeardKubelet = true;
      // A Node from the disk may be out of date, and its wish must not replace a newer one's verdict.
      if (!node || !verdict || (node.shown && !this.options.isLive()) || !contentType.startsWith(STRATEGIC_MERGE))
        return send();
      const isNews = !agrees(verdict, node.shown);
      const rewritten = withCondition(body, patchItem(verdict, node.shown, this.since, new Date()), isNews);
      if (rewritten && isNews) this.differsSince = performance.now();
      const answer = await send({ body: rewritten ?? body });
      if (rewritten && isNews && cloudStatusOf(answer) === 200) this.writes.kubelet++;
      return answer;
    },
  );

  startPatchIfDue(signal: AbortSignal): void {
    const { node, verdict, differsSince } = this;
    if (!node || !verdict || differsSince === undefined || this.patching || !this.options.isLive()) return;
    // Where no one has asked for autonomy, the first `False` can wait for kubelet.
    if (!node.shown && !node.isAnnotated && !this.hasHeardKubelet) return;
    if (performance.now() < Math.max(differsSince + WAIT_FOR_KUBELET_MS, this.notBefore)) return;
    this.notBefore = performance.now() + this.backoff.nextMs();
    this.patching = this.patch(patchItem(verdict, node.shown, this.since, new Date()), signal).finally(() => {
      this.patching = undefined;
    });
  }

  async ended(): Promise<void> {
    await this.patching;
  }

  private async patch(item: object, signal: AbortSignal): Promise<void> {
    const { cloud, nodeName, userAgent, problems, log } = this.options;
    try {
      const status = await withinTime(PATCH_LIMIT_MS, signal, async (limit) => {
        const { status, body } = await cloud.request({
          credentialMode: "node",
          method: "PATCH",
          path: `${resourcePath(TYPES.Node, "", nodeName)}/status`,
          // The watch brings the whole Node anyway.
          headers: {
            accept: acceptHeader("metadata-protobuf", false),
            "content-type": STRATEGIC_MERGE,
            "user-agent": userAgent,
          },
          body: Buffer.from(JSON.stringify({ status: { conditions: [item] } })),
          signal: limit,
          account: { client: AUTONOMY.client, resource: TYPES.Node.resource, verb: "patch" },
        });
        await readAll(body);
        return status;
      });
      if (status === 200) this.writes.hub++;
      else
        problems.report({
          code: REFUSED,
          message: `the API server answered ${status} to the Node's Autonomy condition`,
          hint: "let the node patch its own nodes/status; the hub keeps trying",
        });
    } catch (error) {
      log[error instanceof LinkError ? "debug" : "warn"]({ cause: messageOf(error) }, "the condition was not sent");
    }
  }
}

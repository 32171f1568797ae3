import { Backoff, Emitter, messageOf, Notifier, sleepUntil, USER_AGENT } from "../base/index.js";
import { ApiError, apiOf, NODE_IDENTITY } from "../cache/index.js";
import { TUNNEL } from "../gateway-api/index.js";
import { METADATA, OBJECT, readItem, resourcePath } from "../kube/index.js";
import { OwnView, TYPES } from "../node/index.js";
import type { Hub } from "../proxy/index.js";

/** The pause after each write. It grows, in case someone else keeps removing the annotation. */
const RETRY_MS = { first: 1_000, max: 300_000 };
const REFUSED = "tunnel-annotation-refused";

/** Marks the Node as one that is reached through a tunnel. A gateway that has just started knows that from nowhere else. */
export class NodeMark {
  /** Undefined leaves the Node as it is. */
  private isWanted: boolean | undefined;
  private readonly changed = new Emitter();

  constructor(private readonly hub: Hub) {
    for (const { catalog } of new Set([hub.cache, hub.ephemeralCache]))
      catalog.changed.add(({ record: { spec } }) => {
        if (spec.identity === NODE_IDENTITY && spec.query.resource === TYPES.Node.resource) this.changed.emit();
      });
  }

  want(isWanted: boolean): void {
    this.isWanted = isWanted;
    this.changed.emit();
  }

  async run(signal: AbortSignal): Promise<void> {
    const { cloud, problems } = this.hub;
    const node = new OwnView(this.hub, "Node", (item, representation) => {
      const annotations = readItem(item, representation).message(OBJECT.metadata).stringMap(METADATA.annotations);
      return annotations.get(TUNNEL.annotation) === "true";
    });
    const notifier = new Notifier(this.changed, cloud.linkChanged);
    const backoff = new Backoff(RETRY_MS.first, RETRY_MS.max);
    let wroteAt = 0;
    try {
      while (!signal.aborted) {
        const [isMarked] = (this.isWanted !== undefined && (await node.read())) || [];
        if (isMarked === undefined || isMarked === this.isWanted || cloud.link.state === "offline") {
          problems.clear(REFUSED);
          await notifier.next(signal);
          continue;
        }
        if (performance.now() - wroteAt > 2 * RETRY_MS.max) backoff.reset();
        wroteAt = performance.now();
        await this.write(signal);
        await sleepUntil(backoff.nextMs(), [cloud.linkChanged], signal);
      }
    } finally {
      notifier.close();
    }
  }

  private async write(signal: AbortSignal): Promise<void> {
    const { cloud, nodeName, problems } = this.hub;
    const path = resourcePath(TYPES.Node, "", nodeName);
    const body = { metadata: { annotations: { [TUNNEL.annotation]: this.isWanted ? "true" : null } } };
    try {
      await apiOf(cloud, USER_AGENT, "edgehub")({ verb: "patch", resource: TYPES.Node.resource, path, body }, signal);
    } catch (error) {
      if (!(error instanceof ApiError) || error.status === 404) return;
      problems.report({
        code: REFUSED,
        message: `this hub cannot tell the gateway whether to reach its kubelet through a tunnel: ${messageOf(error)}`,
        hint: `let the node write the annotation ${TUNNEL.annotation} on its own Node; the hub keeps trying`,
      });
    }
  }
}

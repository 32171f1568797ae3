/** The part that every hub runs. It lets Leases pass to the cloud until one is named, and then loads the rest. */
import { Emitter, waitAtMost } from "../base/index.js";
import { failure, StatusError } from "../kube/index.js";
import type { Handler, Hub, Middleware, ProxyResponse, RequestContext } from "../proxy/index.js";
import type { CloudLeaseUsers } from "./cloud-lease-users.js";
import type { Lease } from "./contract.js";
import type { Need } from "./homes/needed.js";
import { endWhen, OpenWatches } from "./open-watches.js";
import { isNamed, namesAnyIn } from "./patterns.js";
import { isForLeases, keysOf, mayMeanLeases } from "./scope.js";
import type { SiteLeases } from "./serving/site-leases.js";
import type { LeaseSetting } from "./setting.js";

/** How long a request waits for the hub to learn where its Lease lives. client-go gives an attempt at least 1 s. */
const SETTING_WAIT_MS = 3_000;
/** The API server's own limit for a request. */
const CLOUD_REQUEST_MS = 60_000;

const UNDECIDED = failure(503, "Edge Hub does not know yet which Leases live at this site");

export class Gate {
  site: SiteLeases | undefined;
  private readonly changed = new Emitter();
  private readonly watches = new OpenWatches();
  /** Requests that passed while no Lease was named. The proxy's limit on requests bounds them. */
  private readonly passing = new Set<Promise<unknown>>();

  constructor(
    private readonly hub: Hub,
    private readonly setting: LeaseSetting,
    private readonly need: Need,
    private readonly users: CloudLeaseUsers,
  ) {
    setting.changed.add(() => this.changed.emit());
    need.changed.add(() => this.changed.emit());
  }

  get isNeeded(): boolean {
    return this.setting.current.patterns.length > 0 || this.need.isNeeded;
  }

  readonly middleware: Middleware = (context, next) => {
    const { request, message } = context;
    const isRelevant = request.kind === "malformed" ? mayMeanLeases(message.url ?? "") : isForLeases(request);
    return isRelevant ? this.answer(context, next) : next(context);
  };

  async run(signal: AbortSignal): Promise<void> {
    const { hub, setting, need, users, watches } = this;
    while (!signal.aborted && !this.site) {
      if (need.isNeeded || need.isInPool) setting.follow();
      if (!setting.isKnown || !this.isNeeded) {
        await this.changed.next(signal);
        continue;
      }
      const { openSiteLeases } = await import("./serving/site-leases.js");
      await waitAtMost(CLOUD_REQUEST_MS, Promise.allSettled(this.passing));
      this.site = await openSiteLeases({ hub, setting, users, watches });
      this.changed.emit();
    }
    await this.site?.run(signal);
  }

  async list(namespace: string, signal: AbortSignal): Promise<Lease[]> {
    const { homes } = this.site ?? {};
    if (!homes && this.isNeeded) throw new StatusError(UNDECIDED);
    if (!homes || (namespace ? !namesAnyIn(homes.withheld(), namespace) : homes.withheld().length === 0)) return [];
    const { items } = await homes.store.list(namespace, signal);
    return items.filter(({ metadata }) => isNamed(homes.withheld(), metadata));
  }

  private get isAllInCloud(): boolean {
    return this.setting.isKnown && this.need.isKnown && !this.isNeeded;
  }

  private async answer(context: RequestContext, next: Handler): Promise<ProxyResponse> {
    this.setting.follow();
    const isDecided = (): boolean => (this.site ? this.need.isKnown : this.isAllInCloud);
    if (!isDecided()) {
      const waiting = AbortSignal.timeout(SETTING_WAIT_MS);
      // Offline, only the disk can tell, and a read of it is soon over.
      const isFutile = (): boolean => context.cloud.link.state === "offline" && !this.isNeeded;
      while (!isDecided() && !isFutile() && !waiting.aborted) await this.changed.next(waiting);
      // What a release without site Leases has cached stays readable.
      if (!isDecided() && !(isFutile() && context.message.method === "GET")) throw new StatusError(UNDECIDED);
    }
    return this.site ? this.site.router.answer(context, next) : this.pass(context, next);
  }

  private async pass(context: RequestContext, next: Handler): Promise<ProxyResponse> {
    const { request, principal, signal } = context;
    if (request.kind === "resource") this.users.note(request, principal);
    if (request.kind === "resource" && request.verb === "watch")
      return endWhen(this.watches.add(keysOf(request), { home: "cloud" }, signal), await next(context));
    const answering = next(context);
    this.passing.add(answering);
    return answering.finally(() => this.passing.delete(answering));
  }
}

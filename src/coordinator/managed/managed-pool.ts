/**
 * Follows the assignment that the controller writes on this node's Node. Each change takes these steps in order:
 *
 * 1. The assignment is written to disk, so that a restart cannot go back to the old generation.
 * 2. The features see it in `site.pool`.
 * 3. The keys of the generations that it no longer names are erased.
 * 4. Once the features have drained, the hub acknowledges it on the Node.
 */
import { Emitter, messageOf, Notifier, type Problem } from "../../base/index.js";
import { type CertificateTools, certificates, type Issuance, loadCertificateTools } from "../../certificates/index.js";
import { POOL_LABEL, type PoolAcknowledgement } from "../../pool-api/index.js";
import type { Hub } from "../../proxy/index.js";
import type { CurrentSite } from "../current-site.js";
import { type poolFlags, poolFolderOf } from "../flags.js";
import { acknowledge } from "./acknowledger.js";
import { type Choice, chooseAssignment } from "./choose-assignment.js";
import type { OwnNode, SeenNode } from "./own-node.js";
import { PoolCertificates } from "./pool-certificates.js";
import { PoolFolder, type StoredAssignment } from "./pool-folder.js";
import { ProblemGroup } from "./problem-group.js";

export interface ManagedPoolOptions {
  hub: Hub<typeof poolFlags>;
  site: CurrentSite;
  node: OwnNode;
  /** Starts the parts that use the pool's etcd, unless they run. */
  loadPool(): Promise<void>;
}

/** How soon a step is repeated that failed, or that waits for the Node's watch. */
const RETRY_MS = 1_000;

/** Resolves once the stored assignment, if there is one, is in `site.pool`. */
export async function start(options: ManagedPoolOptions): Promise<void> {
  const { hub, site, node } = options;
  const tools = await loadCertificateTools();
  const managed = new ManagedPool(options, tools);
  await managed.load();
  hub.use(certificates).showPool(() => managed.issuance);
  const { changed } = managed;
  const acknowledger = { hub, node, tools, changed, durable: () => managed.durable, drain: () => site.drain() };
  hub.startTask("managed pool", (signal) => managed.run(signal));
  hub.startTask("pool acknowledgement", (signal) => acknowledge(acknowledger, signal));
}

class ManagedPool {
  /** Emits when `durable` has changed. */
  readonly changed = new Emitter();
  /** What may be acknowledged. It is undefined during a change, and while the disk is in doubt. */
  durable: PoolAcknowledgement | undefined;
  private stored: StoredAssignment | "unreadable" | undefined;
  private unreadable: Problem | undefined;
  private readonly folder: PoolFolder;
  private readonly certificates: PoolCertificates;
  private readonly problems: ProblemGroup;
  /** The generations that the folder was last cleaned for. */
  private cleanedFor: string | undefined;
  /** The flag that keeps this hub out of managed pools, if any. */
  private readonly overridingFlag: string | undefined;

  constructor(
    private readonly options: ManagedPoolOptions,
    tools: CertificateTools,
  ) {
    const { settings, nodeName, cloud, problems } = options.hub;
    this.folder = new PoolFolder(poolFolderOf(settings));
    this.certificates = new PoolCertificates(this.folder, { nodeName, cloud, tools });
    this.problems = new ProblemGroup(problems);
    if (settings["enable-coordinator"]) this.overridingFlag = "--enable-coordinator";
    else if (settings["working-mode"] === "cloud") this.overridingFlag = "--working-mode cloud";
  }

  async load(): Promise<void> {
    try {
      if (!this.overridingFlag) this.stored = await this.folder.read();
    } catch (error) {
      this.stored = "unreadable";
      this.unreadable = {
        code: "pool-state-unreadable",
        message: `${this.folder.file} cannot be used, so this hub does not know its pool: ${messageOf(error)}`,
        hint: "restore the link; the hub then writes the file again from its Node",
      };
    }
    await this.step();
  }

  /** How the certificate for the current generation is obtained. */
  get issuance(): Issuance | undefined {
    return this.certificates.of(this.known?.assignment.current?.id)?.issuance;
  }

  async run(signal: AbortSignal): Promise<void> {
    const { node, hub } = this.options;
    const notifier = new Notifier(node.changed, this.certificates.changed, hub.cloud.linkChanged);
    try {
      while (!signal.aborted) {
        const isSettled = await this.step();
        this.certificates.renewAll();
        await notifier.next(signal, isSettled ? undefined : RETRY_MS);
      }
    } finally {
      notifier.close();
      this.durable = undefined;
      await this.certificates.closeAllBut([]);
    }
  }

  private get known(): StoredAssignment | undefined {
    return this.stored === "unreadable" ? undefined : this.stored;
  }

  /** Resolves to false if it must be repeated with no event. */
  private async step(): Promise<boolean> {
    const { node, site } = this.options;
    const [isLive, seen] = [node.isLive, await node.read().catch(() => undefined)];
    const choice = this.choose(seen, isLive);
    let failure: Problem | undefined;
    const attempt = (work: Promise<void>): Promise<void> =>
      work.catch((error) => {
        failure ??= {
          code: "pool-state-unwritable",
          message: `this hub cannot store its pool's assignment, so it does not follow changes: ${messageOf(error)}`,
          hint: `make ${this.folder.path} writable, and free some space there; the hub keeps trying`,
        };
      });
    await attempt(this.store(choice));
    await attempt(this.apply(choice.kind === "leave" && !failure));

    const isInDoubt = failure !== undefined || this.stored === "unreadable" || !site.isKnown;
    const { certified, all } = this.certificates;
    const confirmed = choice.kind === "keep" || choice.kind === "wait" ? undefined : seen?.confirm;
    const durable: PoolAcknowledgement = {
      version: 1,
      using: this.known?.assignment.current?.id ?? "",
      certified,
      ...(confirmed !== undefined && { confirmed }),
      ...(this.overridingFlag && { ownEtcd: true }),
    };
    this.setDurable(isInDoubt ? undefined : durable);
    this.problems.set([
      ...(this.known?.assignment.problems ?? []),
      ...all.map(({ problem }) => problem),
      "problem" in choice ? choice.problem : undefined,
      this.stored === "unreadable" ? this.unreadable : undefined,
      failure,
    ]);
    return !failure && choice.kind !== "wait";
  }

  private choose(seen: SeenNode | undefined, isLive: boolean): Choice & { problem?: Problem | undefined } {
    const { hub } = this.options;
    if (!this.overridingFlag)
      return chooseAssignment({ nodeName: hub.nodeName, stored: this.stored, node: seen, isLive });
    const problem = {
      code: "pool-assignment-ignored",
      message: `the Node is labelled for a managed pool, which this hub does not join because of ${this.overridingFlag}`,
      hint: `start the hub without that flag and those that go with it, or: kubectl label node ${hub.nodeName} ${POOL_LABEL}-`,
    };
    return { kind: "leave", ...(seen?.assignment !== undefined && { problem }) };
  }

  private async store(choice: Choice): Promise<void> {
    if (choice.kind === "store") {
      this.setDurable(undefined);
      await this.folder.write(choice.stored);
      this.stored = choice.stored;
    } else if (choice.kind === "leave" && (this.stored || this.cleanedFor === undefined)) {
      this.setDurable(undefined);
      await this.certificates.closeAllBut([]);
      await this.folder.erase();
      [this.stored, this.cleanedFor] = [undefined, ""];
    }
  }

  private async apply(hasLeft: boolean): Promise<void> {
    const { hub, site, loadPool } = this.options;
    const assignment = this.known?.assignment;
    if (!assignment) return hasLeft && !this.overridingFlag ? site.set(undefined) : undefined;
    const generations = [assignment.current, assignment.next].flatMap((generation) => generation?.id ?? []);
    try {
      await this.certificates.open(generations);
    } finally {
      // The features must leave the old generation even if the new one's folder cannot be made.
      const [{ sitePoolOf }] = await Promise.all([import("./site-pool.js"), loadPool()]);
      site.set(sitePoolOf(assignment, hub.nodeName, this.certificates.of(assignment.current?.id)));
    }
    if (this.cleanedFor === generations.join()) return;
    await this.certificates.closeAllBut(generations);
    await this.folder.keepOnly(generations);
    this.cleanedFor = generations.join();
  }

  private setDurable(durable: PoolAcknowledgement | undefined): void {
    if (JSON.stringify(durable) === JSON.stringify(this.durable)) return;
    this.durable = durable;
    this.changed.emit();
  }
}

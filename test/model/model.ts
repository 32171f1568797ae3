import { type ControlPlane, clusterRoleBinding, namespace, type Site, until } from "../lab/index.js";
import { Checker, SELECTORS } from "./checker.js";
import { Collection, LARGE_LIST } from "./collection.js";
import { converge, type Watcher } from "./convergence.js";
import type { Faults } from "./faults.js";
import type { Kubelet } from "./kubelet.js";
import { Random } from "./random.js";
import { Reflector } from "./reflector.js";
import { Transport } from "./transport.js";

export interface ModelOptions {
  cp: ControlPlane;
  /** Their nodes are given every right in the model's own namespace. */
  sites: Site[];
  /** Runs on one of the sites, beside the informers. */
  kubelet?: Kubelet;
  /** Adds an informer of a list of about 1 MB. */
  largeList?: boolean;
  faults: Faults;
  seed: number;
  /** One fault each. */
  rounds: number;
  /** How long informers may take to catch up. */
  patienceMs?: number;
}

export interface Verdict {
  /** Empty if the hubs kept their promises. The run stops at the first round that has any. */
  violations: string[];
  /** The faults that struck, in order. */
  story: string[];
  sightings: number;
  /** The most that catching up cost the links, as a share of what it may. */
  shareOfByteLimit: number;
}

const INFORMERS = { atFirst: 8, max: 14 };
const STEPS = { calm: 16, inFault: 24 };
let runs = 0;

export async function runModel(options: ModelOptions): Promise<Verdict> {
  const model = new Model(options, `model-${++runs}`);
  try {
    return await model.run();
  } finally {
    await model.stop();
  }
}

class Model {
  readonly #random: Random;
  readonly #collections: Collection[];
  readonly #largeList: Collection | undefined;
  readonly #informers: Watcher[] = [];
  readonly #largeListWatchers: Watcher[] = [];
  readonly #violations: string[] = [];
  readonly #checkers = new Map<string, { checker: Checker; collection: Collection }>();
  readonly #styles: Generator<{ protobuf: boolean; streaming: boolean; collection: Collection }, never>;
  #shareOfByteLimit = 0;
  #mayList = true;

  constructor(
    private readonly options: ModelOptions,
    private readonly namespace: string,
  ) {
    this.#random = new Random(options.seed);
    const collectionOf = (resource: Collection["resource"]) =>
      new Collection(options.cp.admin, resource, namespace, this.#random);
    this.#collections = [collectionOf("configmaps"), collectionOf("services")];
    this.#largeList = options.largeList ? collectionOf("secrets") : undefined;
    const both = [false, true];
    this.#styles = this.#random.deal(
      this.#collections.flatMap((collection) =>
        both.flatMap((protobuf) => both.map((streaming) => ({ protobuf, streaming, collection }))),
      ),
    );
  }

  get #ledgers() {
    return [...this.#collections, ...(this.#largeList ? [this.#largeList] : [])].map(({ ledger }) => ledger);
  }

  async run(): Promise<Verdict> {
    const { cp, sites, faults, rounds, kubelet } = this.options;
    await this.#createNamespace();
    for (const ledger of this.#ledgers) await ledger.attach();
    await kubelet?.start();
    if (this.#largeList) await this.#watchLargeList(this.#largeList);
    for (let count = 0; count < INFORMERS.atFirst; count++) await this.#startInformer(this.#random.pick(sites));
    await this.#steps(this.#random.pick(sites), STEPS.calm * 2, true);
    await this.#converge();
    const story: string[] = [];
    const deck = this.#random.deal(Object.keys(faults));
    while (story.length < rounds && this.#violations.length === 0) {
      const [fault, site] = [deck.next().value, this.#random.pick(sites)];
      await this.#steps(site, STEPS.calm, true);
      story.push(`${new Date().toISOString().slice(11, 23)} ${fault}`);
      await faults[fault]({
        site,
        random: this.#random,
        meanwhile: async () => {
          await this.#steps(site, STEPS.inFault / 2, false);
          await this.#startInformer(site);
          await this.#largeList?.changeInCloud();
          await this.#steps(site, STEPS.inFault / 2, false);
        },
        compact: () => this.#interruptCloud(() => cp.compactHistory()),
        interruptCloud: (outage) => this.#interruptCloud(outage),
        converge: () => this.#converge(),
        checkOffline: () => this.#checkOffline(),
      });
      // Some faults strike while the hub is still recovering from the one before.
      const settles = story.length === rounds || !this.#random.oneIn(4);
      await (settles && this.#violations.length === 0 ? this.#converge() : this.#judge());
      if (settles && site.gateway && this.#violations.length === 0) await this.#checkGateway(site);
      if (settles && kubelet && this.#violations.length === 0) {
        await this.#checkOffline();
        await kubelet.site.hub.waitForLink("online");
      }
    }
    const sightings = [...this.#checkers.values()].reduce((sum, { checker }) => sum + checker.judged, 0);
    return { violations: this.#violations, story, sightings, shareOfByteLimit: this.#shareOfByteLimit };
  }

  async stop(): Promise<void> {
    await Promise.all([...this.#informers, ...this.#largeListWatchers].map(({ reflector }) => reflector.stop()));
    await this.options.kubelet?.stop();
    for (const ledger of this.#ledgers) ledger.close();
  }

  async #createNamespace(): Promise<void> {
    const { cp, sites } = this.options;
    const nodes = sites.map(({ nodeName }) => ({ kind: "User", name: `system:node:${nodeName}` }));
    const metadata = { name: "nodes", namespace: this.namespace };
    await cp.admin.create(namespace(this.namespace));
    await cp.admin.create({ ...clusterRoleBinding("nodes", "cluster-admin", nodes), kind: "RoleBinding", metadata });
    const mayList = async () => (await sites[0].direct.request("GET", this.#collections[0].path)).status === 200;
    await until(mayList, "the nodes' rights");
  }

  async #watchLargeList(collection: Collection): Promise<void> {
    await collection.fill(LARGE_LIST.objects);
    const checker = this.#checker("informer-large", collection);
    const transport = new Transport(this.options.sites[0].hub.target, "informer-large");
    const reflector = new Reflector(transport, { path: collection.path, protobuf: true, listener: checker.listener() });
    this.#largeListWatchers.push({ reflector, name: checker.client });
  }

  async #interruptCloud(outage: () => Promise<void>): Promise<void> {
    for (const ledger of this.#ledgers) await ledger.catchUp();
    this.#mayList = true;
    await outage();
    for (const ledger of this.#ledgers) await ledger.attach();
  }

  /** During a fault no write goes through the hub: it could land at any time, unseen by the ledger. */
  async #steps(site: Site, count: number, mayWrite: boolean): Promise<void> {
    const client = site.hub.withHeaders({ "user-agent": "model-user" });
    for (let step = 0; step < count; step++) {
      const collection = this.#random.pick(this.#collections);
      if (!this.#random.oneIn(mayWrite ? 2 : 3)) await collection.changeInCloud();
      else await collection.useHub(client, this.#checker(`user on ${site.nodeName}`, collection), mayWrite);
    }
    await this.options.kubelet?.changeInCloud();
    await this.options.kubelet?.work();
  }

  #checker(client: string, collection: Collection): Checker {
    const name = `${client} of ${collection.resource}`;
    const entry = this.#checkers.get(name) ?? { checker: new Checker(name), collection };
    this.#checkers.set(name, entry);
    return entry.checker;
  }

  async #startInformer(site: Site): Promise<void> {
    if (this.#informers.length >= INFORMERS.max)
      await this.#informers.splice(this.#random.below(INFORMERS.max), 1)[0].reflector.stop();
    const { collection, ...style } = this.#styles.next().value;
    const selector = this.#random.pick(Object.keys(SELECTORS));
    const agent = `informer-${this.#checkers.size}`;
    const checker = this.#checker(`${agent} ${JSON.stringify(style)}`, collection);
    const reflector = new Reflector(new Transport(site.hub.target, agent), {
      ...style,
      path: collection.path,
      selector,
      watchSeconds: this.#random.pick([2, 5, 450]),
      listener: checker.listener(selector),
    });
    this.#informers.push({ reflector, name: checker.client });
  }

  async #judge(): Promise<void> {
    const pending = [...this.#checkers.values()].map(({ checker, collection }) => ({
      judge: checker.cutOff(),
      collection,
    }));
    for (const ledger of this.#ledgers) await ledger.catchUp();
    this.#violations.push(...pending.flatMap(({ judge, collection }) => judge(collection.ledger.timelines)));
  }

  async #converge(): Promise<void> {
    const { cp, sites, kubelet, patienceMs = 60_000 } = this.options;
    const links = sites.map(({ link }) => link);
    const watchers = () => [...this.#informers, ...this.#largeListWatchers, ...(kubelet?.watchers ?? [])];
    // This changes the list, so that its watcher cannot look current while the hub has still to fetch it.
    await this.#largeList?.ledger.catchUp();
    const limits = { patienceMs, mayList: this.#mayList };
    const { violations, shareOfLimit } = await converge(cp.admin, links, watchers, limits);
    this.#mayList = false;
    this.#shareOfByteLimit = Math.max(this.#shareOfByteLimit, shareOfLimit);
    await this.#judge();
    this.#violations.push(...violations);
  }

  /** A hub that stayed direct after the fault, or left a watch there, would keep every other promise. */
  async #checkGateway(site: Site): Promise<void> {
    await site.byPreferredWay(async () => {
      await this.#steps(site, STEPS.calm, true);
      await this.#converge();
    });
  }

  async #checkOffline(): Promise<void> {
    const { kubelet } = this.options;
    if (!kubelet) return;
    const { site } = kubelet;
    await site.goOffline();
    if (this.#random.oneIn(2)) await site.hub.restart();
    this.#violations.push(...(await kubelet.findLosses()));
    await site.link.restore();
  }
}

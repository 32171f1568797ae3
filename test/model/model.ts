import { isDeepStrictEqual } from "node:util";
import { type ControlPlane, namespace, type Site, until } from "../lab/index.js";
import { Checker, SELECTORS } from "./checker.js";
import { Collection, KINDS } from "./collection.js";
import type { Faults } from "./faults.js";
import { Random } from "./random.js";
import { Reflector } from "./reflector.js";
import { Transport } from "./transport.js";

export interface ModelOptions {
  cp: ControlPlane;
  /** Their nodes must be allowed to read and write ConfigMaps and Services. */
  sites: Site[];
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
}

const INFORMERS = { atFirst: 8, most: 14 };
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
  readonly #informers: { reflector: Reflector; collection: Collection; name: string }[] = [];
  readonly #checkers = new Map<string, { checker: Checker; collection: Collection }>();
  readonly #styles: Generator<{ protobuf: boolean; streaming: boolean; collection: Collection }, never>;

  constructor(
    private readonly options: ModelOptions,
    private readonly namespace: string,
  ) {
    this.#random = new Random(options.seed);
    this.#collections = (Object.keys(KINDS) as (keyof typeof KINDS)[]).map(
      (resource) => new Collection(options.cp.admin, resource, namespace, this.#random),
    );
    const both = [false, true];
    this.#styles = this.#random.deal(
      this.#collections.flatMap((collection) =>
        both.flatMap((protobuf) => both.map((streaming) => ({ protobuf, streaming, collection }))),
      ),
    );
  }

  async run(): Promise<Verdict> {
    const { cp, sites, faults, rounds } = this.options;
    await cp.admin.create(namespace(this.namespace));
    for (const { ledger } of this.#collections) await ledger.attach();
    for (let count = 0; count < INFORMERS.atFirst; count++) await this.#startInformer(this.#random.pick(sites));
    await this.#steps(this.#random.pick(sites), STEPS.calm * 2, true);
    const violations = await this.#settle();
    const story: string[] = [];
    const deck = this.#random.deal(Object.keys(faults));
    while (story.length < rounds && violations.length === 0) {
      const [fault, site] = [deck.next().value, this.#random.pick(sites)];
      await this.#steps(site, STEPS.calm, true);
      story.push(`${new Date().toISOString().slice(11, 23)} ${fault}`);
      await faults[fault]({
        site,
        meanwhile: async () => {
          await this.#steps(site, STEPS.inFault / 2, false);
          await this.#startInformer(site);
          await this.#steps(site, STEPS.inFault / 2, false);
        },
        compact: () => this.#interruptCloud(() => cp.compactHistory()),
        interruptCloud: (outage) => this.#interruptCloud(outage),
      });
      // Some faults strike while the hub is still recovering from the one before.
      const settles = story.length === rounds || !this.#random.oneIn(4);
      violations.push(...(settles ? await this.#settle() : await this.#judge()));
    }
    const sightings = [...this.#checkers.values()].reduce((sum, { checker }) => sum + checker.judged, 0);
    return { violations, story, sightings };
  }

  async stop(): Promise<void> {
    await Promise.all(this.#informers.map(({ reflector }) => reflector.stop()));
    for (const { ledger } of this.#collections) ledger.close();
  }

  async #interruptCloud(outage: () => Promise<void>): Promise<void> {
    for (const { ledger } of this.#collections) await ledger.catchUp();
    await outage();
    for (const { ledger } of this.#collections) await ledger.attach();
  }

  /** During a fault no write goes through the hub: it could land at any time, unseen by the ledger. */
  async #steps(site: Site, count: number, mayWrite: boolean): Promise<void> {
    const client = site.hub.withHeaders({ "user-agent": "model-user" });
    for (let step = 0; step < count; step++) {
      const collection = this.#random.pick(this.#collections);
      if (!this.#random.oneIn(mayWrite ? 2 : 3)) await collection.changeInCloud();
      else await collection.useHub(client, this.#checker(`user on ${site.nodeName}`, collection), mayWrite);
    }
  }

  #checker(client: string, collection: Collection): Checker {
    const name = `${client} of ${collection.resource}`;
    const entry = this.#checkers.get(name) ?? { checker: new Checker(name), collection };
    this.#checkers.set(name, entry);
    return entry.checker;
  }

  async #startInformer(site: Site): Promise<void> {
    if (this.#informers.length >= INFORMERS.most)
      await this.#informers.splice(this.#random.below(INFORMERS.most), 1)[0].reflector.stop();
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
    this.#informers.push({ reflector, collection, name: checker.client });
  }

  async #judge(): Promise<string[]> {
    const pending = [...this.#checkers.values()].map(({ checker, collection }) => ({
      judge: checker.cutOff(),
      collection,
    }));
    for (const { ledger } of this.#collections) await ledger.catchUp();
    return pending.flatMap(({ judge, collection }) => judge(collection.ledger.timelines));
  }

  /** Waits until every informer equals a direct list. */
  async #settle(): Promise<string[]> {
    const wanted = await Promise.all(
      this.#informers.map(({ collection, reflector }) => collection.listDirect(reflector.options.selector)),
    );
    const astray = () =>
      this.#informers.filter(
        ({ reflector }, at) => !reflector.lists || !isDeepStrictEqual(reflector.store, wanted[at]),
      );
    await until(() => astray().length === 0, "informers", this.options.patienceMs ?? 60_000).catch(() => {});
    const unequal = astray().map(
      ({ name, reflector }) => `${name}: differs from a direct list at ${reflector.version} (${reflector.lastFailure})`,
    );
    return [...(await this.#judge()), ...unequal];
  }
}

/** Writes at random through a hub that is cut off and killed, and checks what became of each acknowledged write. */
import { setTimeout as pause } from "node:timers/promises";
import { type Client, type ControlPlane, type Json, pod, until } from "../lab/index.js";
import { annotate, type openSite, patch } from "../offline-writes/setup.js";
import { Random } from "./random.js";

type WritingSite = Awaited<ReturnType<typeof openSite>>;

/** Few, so that authors often overwrite each other. */
const KEYS = ["a", "b", "c", "d"];
const WRITES_IN_A_ROW = 8;

/** What an annotation may be: the last acknowledged value, or a later one that got no answer. */
interface Register {
  values: (string | undefined)[];
  /** The acknowledged value is a local write, which readers must see. */
  isLocal: boolean;
}

export class WritesModel {
  /** How many writes the hub has acknowledged offline. */
  localWrites = 0;
  readonly violations: string[] = [];
  readonly #random: Random;
  readonly #registers = new Map<string, Register>();
  /** The pods that were deleted while an acknowledged write to them waited. */
  readonly #doomed: string[] = [];
  #authors: { client: Client; paths: string[] }[] = [];
  #count = 0;

  constructor(
    private readonly cp: ControlPlane,
    private readonly site: WritingSite,
    seed: number,
  ) {
    this.#random = new Random(seed);
  }

  /** One author is the node, one a pod, and one has a token that the node cannot request again. */
  async start(): Promise<void> {
    const { paths, addOn, kubeletInJson } = this.site;
    const rule: [string[], string[]] = [
      ["pods", "nodes"],
      ["get", "patch", "update"],
    ];
    this.#authors = [
      { client: kubeletInJson, paths: [paths.node, paths.csiNode] },
      { client: await addOn("agent", ...rule, { isPod: true }), paths: [paths.node, paths.pod] },
      { client: await addOn("plugin", ...rule), paths: [paths.node, paths.pod] },
    ];
    await this.#readAll();
  }

  /** The pauses only choose where each kill strikes. */
  async round(): Promise<void> {
    const { hub, link, goOffline, goOnline } = this.site;
    const random = this.#random;
    const victim = await this.cp.admin.create(pod(`victim-${++this.#count}`, { nodeName: this.site.nodeName }));
    await this.site.readAsKubelet();
    await goOffline();
    await this.#writeToDoomed(victim);
    await this.#write(WRITES_IN_A_ROW);
    const killedWhileWriting = pause(random.below(150)).then(() => hub.kill());
    await Promise.all([this.#write(WRITES_IN_A_ROW * 4), killedWhileWriting]);
    await hub.restart();
    await this.#checkReaders();
    await this.#write(WRITES_IN_A_ROW);

    // Each delivery now takes long enough to be interrupted.
    await goOnline();
    link.slow({ delayMs: 15 });
    const fault = pause(random.below(400)).then(() => (random.oneIn(3) ? link.cut() : hub.kill()));
    await Promise.all([this.#write(random.below(WRITES_IN_A_ROW)), fault]);
    await link.restore();
    await hub.restart();
    await hub.waitForLink("online");
    await this.#write(random.below(WRITES_IN_A_ROW));
    await this.#checkCloud();
  }

  async #readAll(): Promise<void> {
    for (const { client, paths } of this.#authors) for (const path of paths) await client.request("GET", path);
  }

  async #writeToDoomed(victim: Json): Promise<void> {
    const { status } = await annotate(this.#authors[1].client, await this.cp.admin.pathOf(victim), { a: "1" });
    if (status === 200) this.#doomed.push(victim.metadata.name);
    else this.violations.push(`a write to ${victim.metadata.name} got ${status}`);
    await this.cp.admin.delete(victim);
  }

  /** One at a time, so that their order is known. */
  async #write(count: number): Promise<void> {
    const random = this.#random;
    for (let step = 0; step < count; step++) {
      const { client, paths } = random.pick(this.#authors);
      const [path, key, style] = [
        random.pick(paths),
        random.pick(KEYS),
        random.pick(["set", "set", "remove", "update"]),
      ];
      const value = style === "remove" ? undefined : String(++this.#count);
      const send = async () => {
        const metadata = { annotations: { [key]: value ?? null } };
        if (style !== "update") return patch(client, path, { metadata }, step % 2 ? "merge" : "strategic");
        const { json: body } = await client.request("GET", path);
        body.metadata.annotations = { ...body.metadata.annotations, ...metadata.annotations };
        return client.request("PUT", path, { body });
      };
      const answer = await send().catch(() => undefined);
      const register = this.#registers.get(`${path} ${key}`) ?? { values: [undefined], isLocal: false };
      const isLocal = answer?.headers["x-edgehub-source"] === "cache";
      if (answer?.status === 200) Object.assign(register, { values: [value], isLocal });
      else if (answer?.status !== 409) register.values.push(value);
      if (answer?.status === 200 && isLocal) this.localWrites++;
      this.#registers.set(`${path} ${key}`, register);
    }
  }

  async #checkReaders(): Promise<void> {
    for (const { client, paths } of this.#authors)
      for (const path of paths) this.#compare("unseen", path, (await client.request("GET", path)).json, true);
  }

  async #checkCloud(): Promise<void> {
    const { paths, nodeName, journal } = this.site;
    const isEmpty = async () => {
      // This also gives the hub each author's token.
      await this.#readAll();
      return (await journal()).pending === 0;
    };
    await until(isEmpty, "the journal to empty", 60_000);
    await this.#readAll();
    for (const path of Object.values(paths)) {
      const object = await this.cp.admin.get(path);
      this.#compare("lost or out of order", path, object, false);
      for (const key of KEYS)
        this.#registers.set(`${path} ${key}`, { values: [object.metadata.annotations?.[key]], isLocal: false });
    }
    const { items } = await this.cp.admin.get(`/api/v1/events?fieldSelector=involvedObject.name%3D${nodeName}`);
    const { failed } = await journal();
    for (const name of this.#doomed.splice(0)) {
      const events = items.filter(({ message }) => message.includes(`/${name} `));
      if (events.length !== 1 || !failed.some((failure) => failure.name === name))
        this.violations.push(`dropped in silence: the write to ${name}, with ${events.length} Events`);
    }
  }

  #compare(fault: string, path: string, object: Json, onlyLocal: boolean): void {
    for (const key of KEYS) {
      const [register, value] = [this.#registers.get(`${path} ${key}`), object.metadata?.annotations?.[key]];
      if (register && (register.isLocal || !onlyLocal) && !register.values.includes(value))
        this.violations.push(`${fault}: ${key} of ${path} is ${value}, not one of ${JSON.stringify(register.values)}`);
    }
  }
}

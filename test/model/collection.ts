import { randomBytes } from "node:crypto";
import { type Admin, type Client, configMap, type Json, type Meta, secret, service } from "../lab/index.js";
import { type Checker, SELECTORS } from "./checker.js";
import { Ledger } from "./ledger.js";
import type { Random } from "./random.js";
import { jsonWire, stateOf } from "./wire.js";

/** Secrets of random bytes, which do not compress. The model changes only the first twelve. */
export const LARGE_LIST = { objects: 48, bytesEach: 20_000, leastBytes: 36 * 20_000 };

/** ConfigMaps have a view for each selector. Services have one shared view, which the hub narrows. */
const KINDS = {
  configmaps: (name: string, meta: Meta) => configMap(name, {}, meta),
  services: (name: string, meta: Meta) => service(name, { ...meta, spec: { clusterIP: "None" } }),
  secrets: (name: string, meta: Meta) => ({
    ...secret(name, {}, meta),
    data: name === "marker" ? {} : { noise: randomBytes(LARGE_LIST.bytesEach).toString("base64") },
  }),
};

/** Few enough that changes meet, and enough that a lost one is not soon covered by the next. */
const NAMES = Array.from({ length: 12 }, (_, index) => `o${index}`);
const TEAMS = ["a", "b", "c"];
const APPLY = { "content-type": "application/apply-patch+yaml" };

/** One resource in the model's namespace, and the random things that are done to it. */
export class Collection {
  readonly path: string;
  readonly ledger: Ledger;
  #writes = 0;

  constructor(
    private readonly admin: Admin,
    readonly resource: keyof typeof KINDS,
    private readonly namespace: string,
    private readonly random: Random,
  ) {
    this.path = `/api/v1/namespaces/${namespace}/${resource}`;
    this.ledger = new Ledger(admin, this.path, KINDS[resource]("marker", { namespace }));
  }

  async fill(count: number): Promise<void> {
    for (let index = 0; index < count; index++) await this.admin.apply(this.#next(`o${index}`));
  }

  /** Creates, updates, relabels, deletes, or deletes and creates again. */
  async changeInCloud(): Promise<void> {
    const name = this.random.pick(NAMES);
    const change = this.random.pick(["write", "write", "write", "delete", "delete", "recreate"]);
    if (change !== "write") await this.admin.request("DELETE", `${this.path}/${name}`);
    if (change !== "delete") await this.admin.apply(this.#next(name));
  }

  /** One write, GET or list through a hub. It may fail; what it does give goes to `checker`. */
  async useHub(hub: Client, checker: Checker, mayWrite: boolean): Promise<void> {
    const { random } = this;
    const [name, selector] = [random.pick(NAMES), random.pick(Object.keys(SELECTORS))];
    const verb = random.pick(mayWrite ? ["write", "write", "delete", "get", "list"] : ["get", "get", "list"]);
    const path = `${this.path}/${name}`;
    const requests = {
      get: () => hub.request("GET", path),
      list: () => hub.request("GET", `${this.path}?${new URLSearchParams({ labelSelector: selector })}`),
      delete: () => hub.request("DELETE", path),
      write: () =>
        hub.request("PATCH", `${path}?fieldManager=lab&force=true`, { body: this.#next(name), headers: APPLY }),
    };
    const answer = await requests[verb]().catch(() => undefined);
    if (!answer || [429, 500, 503].includes(answer.status)) return;
    if (answer.status === 404 && verb !== "list") checker.listener().changed(name, undefined);
    else if (answer.status >= 300) throw new Error(`${verb} ${path}: ${answer.status} ${answer.text}`);
    else if (verb === "delete") checker.deleted(name, answer.json.details?.uid ?? answer.json.metadata.uid);
    else if (verb !== "list") checker.listener().changed(name, stateOf(answer.json));
    else {
      const { states, version } = jsonWire.list(answer.decoded);
      checker.listener(selector).complete(new Map(states.map((state) => [state.name, state])), version);
    }
  }

  #next(name: string): Json {
    const [labels, annotations] = [{ team: this.random.pick(TEAMS) }, { write: String(++this.#writes) }];
    return KINDS[this.resource](name, { namespace: this.namespace, labels, annotations });
  }
}

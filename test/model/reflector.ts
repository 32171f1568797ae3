import { buffer } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { PROTOBUF } from "../lab/index.js";
import type { Response, Transport } from "./transport.js";
import { type Event, jsonWire, protobufWire, type State } from "./wire.js";

export interface ReflectorOptions {
  /** A collection in one namespace, or one whose names are unique. */
  path: string;
  selector?: string;
  fieldSelector?: string;
  protobuf?: boolean;
  /** Starts with `sendInitialEvents` in place of a list. */
  streaming?: boolean;
  /** How long each watch lasts. */
  watchSeconds?: number;
  listener?: ReflectorListener;
}

export interface ReflectorListener {
  /** One object is now held in this state, or no longer held. */
  changed(name: string, state: State | undefined): void;
  /** By a list or a bookmark, the server has said that `store` is complete as of `version`. */
  complete(store: ReadonlyMap<string, State>, version: number): void;
}

/** client-go waits from 0.8 to 30 s. A short wait meets more of the hub's passing states. */
const RETRY_MS = 200;
/** As in client-go, a watch that ends sooner than this with no event leads to a new list. */
const SHORT_WATCH_MS = 1_000;

/** Keeps a store current in the way of client-go's reflector. */
export class Reflector {
  store = new Map<string, State>();
  /** Lists that it has taken in, streamed ones included. */
  lists = 0;
  /** The version from which it would resume; 0 before its first list. */
  version = 0;
  lastFailure = "";
  readonly #life = new AbortController();
  readonly #running: Promise<void>;
  #mustList = true;
  #versionIsGone = false;

  constructor(
    private readonly transport: Transport,
    readonly options: ReflectorOptions,
  ) {
    this.#running = this.#run();
  }

  async stop(): Promise<void> {
    this.#life.abort();
    await this.#running;
  }

  async #run(): Promise<void> {
    while (!this.#life.signal.aborted) {
      try {
        if (this.#mustList && !this.options.streaming) await this.#list();
        await this.#watch();
      } catch (error) {
        this.lastFailure = String(error);
        await sleep(RETRY_MS);
      }
    }
  }

  async #list(): Promise<void> {
    const resourceVersion = this.#versionIsGone ? "" : String(this.version);
    const response = await this.#get({ resourceVersion, ...(resourceVersion === "0" && { limit: "500" }) });
    const { states, version } = wireOf(response).list(await buffer(response.body));
    this.#replace(states, version);
  }

  async #watch(): Promise<void> {
    let initial: Map<string, State> | undefined = this.#mustList ? new Map() : undefined;
    const response = await this.#get({
      watch: "true",
      allowWatchBookmarks: "true",
      timeoutSeconds: String(this.options.watchSeconds ?? 450),
      resourceVersion: initial && (this.#versionIsGone || !this.version) ? "" : String(this.version),
      ...(initial && { sendInitialEvents: "true", resourceVersionMatch: "NotOlderThan" }),
    });
    const startedAt = performance.now();
    let quiet = true;
    for await (const event of eventsOf(response)) {
      quiet = false;
      if ("code" in event) throw this.#refused(event.code);
      const { type, state } = event;
      if (!initial) this.#apply(type, state);
      else if (type === "DELETED") initial.delete(state.name);
      else if (type !== "BOOKMARK") initial.set(state.name, state);
      else if (state.annotations["k8s.io/initial-events-end"]) {
        this.#replace([...initial.values()], state.version);
        initial = undefined;
      }
    }
    if (quiet && performance.now() - startedAt < SHORT_WATCH_MS) throw this.#refused("a very short watch");
  }

  #apply(type: string, state: State): void {
    const { listener } = this.options;
    this.version = state.version;
    if (type === "BOOKMARK") {
      listener?.complete(this.store, state.version);
      return;
    }
    if (type === "DELETED") this.store.delete(state.name);
    else this.store.set(state.name, state);
    listener?.changed(state.name, this.store.get(state.name));
  }

  #replace(states: State[], version: number): void {
    this.store = new Map(states.map((state) => [state.name, state]));
    this.version = version;
    this.lists++;
    this.#mustList = this.#versionIsGone = false;
    this.options.listener?.complete(this.store, version);
  }

  async #get(params: Record<string, string>): Promise<Response> {
    const { path, selector, fieldSelector, protobuf } = this.options;
    const query = new URLSearchParams({
      ...params,
      ...(selector && { labelSelector: selector }),
      ...(fieldSelector && { fieldSelector }),
    });
    const accept = protobuf ? `${PROTOBUF},application/json` : "application/json";
    const response = await this.transport.get(`${path}?${query}`, accept, this.#life.signal);
    if (response.status === 200) return response;
    await buffer(response.body);
    throw this.#refused(response.status);
  }

  /** A broken connection or a 429 is retried from the same version. Any other refusal leads to a list. */
  #refused(why: number | string): Error {
    if (this.#mustList && (why === 410 || why === 504)) this.#versionIsGone = true;
    if (why !== 429) this.#mustList = true;
    return new Error(`refused: ${why}`);
  }
}

function wireOf({ headers }: Response) {
  return headers["content-type"]?.includes("protobuf") ? protobufWire : jsonWire;
}

async function* eventsOf(response: Response): AsyncGenerator<Event> {
  let rest: Buffer = Buffer.alloc(0);
  for await (const chunk of response.body) {
    const taken = wireOf(response).events(Buffer.concat([rest, chunk]));
    rest = taken.rest;
    yield* taken.events;
  }
}

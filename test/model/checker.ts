import { isDeepStrictEqual } from "node:util";
import type { Moment, Timelines } from "./ledger.js";
import type { ReflectorListener } from "./reflector.js";
import type { State } from "./wire.js";

/** The selectors that the model uses, each with its meaning written out. */
export const SELECTORS: Record<string, (labels: State["labels"]) => boolean> = {
  "": () => true,
  "team=a": ({ team }) => team === "a",
  "team!=a": ({ team }) => team !== "a",
  "team in (a,b)": ({ team }) => team === "a" || team === "b",
};

type Sighting = { selector: string; at: string } & (
  | { is: "object"; name: string; state: State | undefined }
  | { is: "deletion"; name: string; uid: string }
  | { is: "all"; states: Map<string, State>; version: number }
);

const NEVER_EXISTED: Moment[] = [{ version: 0, state: undefined }];

/** Notes what one client was given of one collection, and judges it against what really happened. */
export class Checker {
  /** How many sightings have been judged. */
  judged = 0;
  readonly #sightings: Sighting[] = [];
  /** For each name, the earliest moment of its timeline that explains all that the client was given so far. */
  readonly #reached = new Map<string, number>();
  /** For each name, the moment of the last state that the client was given. */
  readonly #lastGiven = new Map<string, number>();

  constructor(readonly client: string) {}

  /** Hears what reads with `selector` give. */
  listener(selector = ""): ReflectorListener {
    return {
      changed: (name, state) => this.#sightings.push({ is: "object", name, state, selector, at: now() }),
      complete: (store, version) =>
        this.#sightings.push({ is: "all", states: new Map(store), version, selector, at: now() }),
    };
  }

  /** The client has itself deleted this object. */
  deleted(name: string, uid: string): void {
    this.#sightings.push({ is: "deletion", name, uid, selector: "", at: now() });
  }

  /** Takes what was seen so far. Call the result once the timelines have caught up, for what is wrong with it. */
  cutOff(): (timelines: Timelines) => string[] {
    const sightings = this.#sightings.splice(0);
    this.judged += sightings.length;
    return (timelines) =>
      sightings.flatMap((sighting) => {
        const names = sighting.is === "all" ? [...timelines.keys(), ...sighting.states.keys()] : [sighting.name];
        return [...new Set(names)].flatMap((name) => {
          const fault = this.#judge(sighting, name, timelines.get(name) ?? NEVER_EXISTED);
          return fault ? `${sighting.at} ${this.client}, ${sighting.is} "${sighting.selector}", ${name}: ${fault}` : [];
        });
      });
  }

  #judge(sighting: Sighting, name: string, timeline: readonly Moment[]): string | undefined {
    const reached = this.#reached.get(name) ?? 0;
    if (sighting.is === "deletion") {
      this.#reached.set(name, timeline.findLastIndex(({ state }) => state?.uid === sighting.uid) + 1);
      return undefined;
    }
    const given = sighting.is === "all" ? sighting.states.get(name) : sighting.state;
    const explains = ({ state }: Moment) =>
      isDeepStrictEqual(given, state && SELECTORS[sighting.selector](state.labels) ? state : undefined);
    const due = sighting.is === "all" ? timeline.findLastIndex(({ version }) => version <= sighting.version) : 0;
    const last = timeline.findLastIndex(explains);
    // That an object left one selector does not tell which other it entered, so a list may still lack it.
    const floor = given ? reached : (this.#lastGiven.get(name) ?? 0);
    if (last >= Math.max(floor, due)) {
      this.#reached.set(name, Math.max(reached, floor + timeline.slice(floor).findIndex(explains)));
      if (given) this.#lastGiven.set(name, last);
      return undefined;
    }
    const was = given ? `version ${given.version}` : "its absence";
    if (last < 0) return `never existed: ${JSON.stringify(given)}`;
    if (last < floor) return `back in time: ${was} after ${describe(timeline[floor])}`;
    return `silent gap: ${was}, though ${describe(timeline[due])} was due`;
  }
}

function describe({ version, state }: Moment): string {
  return state ? `version ${version} ${JSON.stringify(state.labels)}` : `the deletion at ${version}`;
}

function now(): string {
  return new Date().toISOString().slice(11, 23);
}

import type { Admin, Json, Watch } from "../lab/index.js";
import { type State, stateOf } from "./wire.js";

/** What one name stood for from `version` on; no state while there was no such object. */
export interface Moment {
  version: number;
  state: State | undefined;
}

/** All that each name has ever stood for, oldest first. */
export type Timelines = ReadonlyMap<string, readonly Moment[]>;

/** The truth about one collection, which starts empty, from a watch straight on the API server. */
export class Ledger {
  readonly timelines = new Map<string, Moment[]>();
  #watch: Watch | undefined;
  #marks = 0;

  constructor(
    private readonly admin: Admin,
    readonly path: string,
    /** An object of the collection, which `catchUp` changes. */
    private readonly marker: Json,
  ) {}

  /** Call it at the start and after the API server restarts, before anything is changed. */
  async attach(): Promise<void> {
    this.close();
    const { resourceVersion } = (await this.admin.get(this.path)).metadata;
    this.#watch = await this.admin.watch(`${this.path}?resourceVersion=${resourceVersion}`);
  }

  /** Takes in every change that was made before this call. */
  async catchUp(): Promise<void> {
    const metadata = { ...this.marker.metadata, annotations: { mark: String(++this.#marks) } };
    const { resourceVersion } = (await this.admin.apply({ ...this.marker, metadata })).metadata;
    const watch = this.#watch as Watch;
    await watch.waitFor(({ object }) => object.metadata.resourceVersion === resourceVersion);
    for (const { type, object } of watch.events.splice(0)) {
      const state = stateOf(object);
      const timeline = this.timelines.get(state.name) ?? [{ version: 0, state: undefined }];
      timeline.push({ version: state.version, state: type === "DELETED" ? undefined : state });
      this.timelines.set(state.name, timeline);
    }
  }

  close(): void {
    this.#watch?.close();
  }
}

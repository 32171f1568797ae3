/** What a hub must remember of its site Leases through a power cut. The field names are stored on disk. */
import { type Log, messageOf, SingleFlight } from "../../base/index.js";
import { readJsonFile, writeJsonFile } from "./json-file.js";
import type { Moment } from "./moment.js";

/** This hub's wish to serve a pattern from one home. An id is never used again once its claim has ended. */
export interface Claim {
  id: string;
  pattern: string;
  home: string;
  /** The members that keep the pattern from every other home until this claim has ended. */
  promisedBy: string[];
  /** When the last of them promised. */
  openedAt?: Moment | undefined;
  /** The wider claim whose promises this one took over. */
  narrows?: string;
}

/** A claim that is no longer served. A client may still lead by it for one lease duration. */
export interface EndingClaim {
  id: string;
  pattern: string;
  endedAt: Moment;
}

/** This hub's promise to a peer's claim. */
export interface Pledge {
  id: string;
  pattern: string;
  node: string;
  pool: string;
  /** When that node and this one stopped being members of one pool. */
  partedAt?: Moment | undefined;
}

export interface KnownLease {
  key: string;
  /** The longest duration that it was lately held for. */
  seconds: number;
  /** When a client of this hub last gave it up. */
  releasedAt?: Moment;
}

export interface State {
  claims: Claim[];
  ending: EndingClaim[];
  promises: Pledge[];
  /** Claims of removed or fenced nodes, whose promise this hub took back. */
  withdrawn: string[];
  /** For an etcd of one's own: the pool's name, the members ever seen, and those of them that were fenced. */
  roll: { pool: string; seen: string[]; fenced: string[] };
  leases: KnownLease[];
  /** No resourceVersion that this hub has seen is higher. */
  highestVersion: number;
}

export function emptyState(): State {
  const roll = { pool: "", seen: [], fenced: [] };
  return { claims: [], ending: [], promises: [], withdrawn: [], roll, leases: [], highestVersion: 0 };
}

/** The state in memory, which its users change in place, and the copy that is known to be on disk. */
export class StateFile {
  saved: State;
  /** Why the last write failed. */
  fault: string | undefined;
  private savedJson: string;
  private readonly writes = new SingleFlight<boolean>();

  constructor(
    readonly path: string,
    readonly state: State,
    /** Whether an earlier run's state was read. */
    readonly wasFound: boolean,
  ) {
    this.savedJson = JSON.stringify(state);
    this.saved = JSON.parse(this.savedJson);
  }

  static async open(path: string, log: Log): Promise<StateFile> {
    const state = await readJsonFile<State>(path).catch((error) => {
      log.error({ path, cause: messageOf(error) }, "the state of the site Leases is lost; they open as new ones");
      return undefined;
    });
    return new StateFile(path, state ?? emptyState(), state !== undefined);
  }

  get isSaved(): boolean {
    return JSON.stringify(this.state) === this.savedJson;
  }

  /** Resolves to whether the state, as it is now, has reached the disk. It writes only after a change. */
  save(): Promise<boolean> {
    return this.writes.join(
      "",
      true,
      () => this.write(),
      () => {},
    );
  }

  private async write(): Promise<boolean> {
    const json = JSON.stringify(this.state);
    try {
      if (json !== this.savedJson || this.fault) {
        await writeJsonFile(this.path, json);
        [this.savedJson, this.saved] = [json, JSON.parse(json)];
      }
      this.fault = undefined;
    } catch (error) {
      this.fault = messageOf(error);
    }
    return this.fault === undefined;
  }
}

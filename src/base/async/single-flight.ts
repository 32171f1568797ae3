import { Emitter } from "./emitter.js";

type Fetch<Result> = (onProgress: () => void) => Promise<Result>;

interface Flight<Result> {
  result: Promise<Result>;
  progress: Emitter;
  /** The fetch that starts when this one ends. It serves callers that need a result newer than their call. */
  next?: Promise<Result>;
}

/** Lets concurrent callers with the same key share one fetch. */
export class SingleFlight<Result> {
  private readonly flights = new Map<string, Flight<Result>>();

  /** With `latest`, the result comes from a fetch that starts after this call. */
  async join(key: string, latest: boolean, fetch: Fetch<Result>, onProgress: () => void): Promise<Result> {
    const running = this.flights.get(key);
    const flight = running ?? this.start(key, fetch, new Emitter());
    const unsubscribe = flight.progress.add(onProgress);
    try {
      if (!running || !latest) return await flight.result;
      const again = (): Promise<Result> => (this.flights.get(key) ?? this.start(key, fetch, flight.progress)).result;
      flight.next ??= flight.result.then(again, again);
      return await flight.next;
    } finally {
      unsubscribe();
    }
  }

  private start(key: string, fetch: Fetch<Result>, progress: Emitter): Flight<Result> {
    const flight = { result: fetch(() => progress.emit()).finally(() => this.flights.delete(key)), progress };
    this.flights.set(key, flight);
    return flight;
  }
}

export type Unsubscribe = () => void;

/** A typed event emitter for one kind of event. */
export class Emitter<Args extends unknown[] = []> {
  private readonly listeners = new Set<(...args: Args) => void>();

  add(listener: (...args: Args) => void): Unsubscribe {
    this.listeners.add(listener);
    return () => void this.listeners.delete(listener);
  }

  /** Calls every listener, even after one has thrown, and then throws the first error. */
  emit(...args: Args): void {
    let failure: { error: unknown } | undefined;
    for (const listener of [...this.listeners]) {
      try {
        listener(...args);
      } catch (error) {
        failure ??= { error };
      }
    }
    if (failure) throw failure.error;
  }

  /** Resolves at the next event, or when `signal` aborts. */
  next(signal: AbortSignal): Promise<void> {
    return new Promise((resolve) => {
      if (signal.aborted) return resolve();
      const wake = (): void => {
        unsubscribe();
        signal.removeEventListener("abort", wake);
        resolve();
      };
      const unsubscribe = this.add(wake);
      signal.addEventListener("abort", wake);
    });
  }
}

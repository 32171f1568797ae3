type Listener = Parameters<EventTarget["addEventListener"]>[1];

/**
 * A cheap `AbortController` and `AbortSignal` in one object, for use once per request. Node's own take 50 times as long
 * to create, and survive V8's young generation. It works wherever a signal does, except in `AbortSignal.any`.
 */
export class Cancellation implements AbortSignal {
  aborted = false;
  reason: unknown;
  readonly onabort = null;
  private listeners: Set<Listener> | undefined;

  addEventListener(_type: string, listener: Listener): void {
    if (this.aborted) return;
    this.listeners ??= new Set();
    this.listeners.add(listener);
  }

  removeEventListener(_type: string, listener: Listener): void {
    this.listeners?.delete(listener);
  }

  dispatchEvent(event: Event): boolean {
    for (const listener of this.listeners ?? []) {
      try {
        if (typeof listener === "function") listener(event);
        else listener.handleEvent(event);
      } catch (error) {
        // The other listeners must still release their resources. The runtime logs this as an unhandled rejection.
        void Promise.reject(error);
      }
    }
    return true;
  }

  throwIfAborted(): void {
    if (this.aborted) throw this.reason;
  }

  abort(reason: unknown = new DOMException("This operation was aborted", "AbortError")): void {
    if (this.aborted) return;
    this.aborted = true;
    this.reason = reason;
    this.dispatchEvent(ABORT);
    this.listeners = undefined;
  }
}

const ABORT = new Event("abort");

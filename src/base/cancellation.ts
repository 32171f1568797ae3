/**
 * An `AbortController` and its signal in one, for what is made anew with each request. Node's own take 50 times as
 * long to make, and outlive the young generation. It works wherever a signal does, but in `AbortSignal.any`.
 */
export class Cancellation extends EventTarget implements AbortSignal {
  aborted = false;
  reason: unknown;
  readonly onabort = null;
  private isHeard = false;

  override addEventListener(...args: Parameters<EventTarget["addEventListener"]>): void {
    this.isHeard = true;
    super.addEventListener(...args);
  }

  throwIfAborted(): void {
    if (this.aborted) throw this.reason;
  }

  abort(reason: unknown = new DOMException("This operation was aborted", "AbortError")): void {
    if (this.aborted) return;
    this.aborted = true;
    this.reason = reason;
    if (this.isHeard) this.dispatchEvent(new Event("abort"));
  }
}

/** Bounds the requests in progress. Watches and streams last, so these bounds are what keeps the hub free for kubelet. */
import type { Socket } from "node:net";
import { refuse } from "../../offline-writes/index.js";
import type { Caller } from "./access.js";

/** k9s needs about ten. Root is left out of the total, so that no technician can lock root out. */
const MAX_OPEN = { each: 32, technicians: 96 };

export class OpenRequests {
  private readonly counts = new Map<string, number>();
  private readonly kept = new Map<string, Set<Socket>>();
  total = 0;

  /** Throws a 429. Returns the function to call when the request ends. */
  enter({ user, technician }: Caller): () => void {
    const key = technician ? `technician ${user}` : "root";
    const own = this.counts.get(key) ?? 0;
    if (own >= MAX_OPEN.each) refuse(429, `${user} has ${own} requests and streams open on the site API; end some`);
    if (technician && this.total - (this.counts.get("root") ?? 0) >= MAX_OPEN.technicians)
      refuse(429, `technicians have ${MAX_OPEN.technicians} requests and streams open on the site API; end some`);
    this.add(key, 1);
    return () => this.add(key, -1);
  }

  /** Whether the caller's connection may stay open for another request. */
  mayKeep({ user }: Caller, socket: Socket): boolean {
    const own = this.kept.get(user) ?? new Set<Socket>();
    if (own.has(socket) || own.size >= MAX_OPEN.each) return own.has(socket);
    this.kept.set(user, own.add(socket));
    socket.once("close", () => own.delete(socket) && own.size === 0 && this.kept.delete(user));
    return true;
  }

  private add(key: string, change: number): void {
    const count = (this.counts.get(key) ?? 0) + change;
    if (count > 0) this.counts.set(key, count);
    else this.counts.delete(key);
    this.total += change;
  }
}

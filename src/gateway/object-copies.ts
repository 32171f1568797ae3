/**
 * Remembers the objects that each hub was sent, as the bases for their next events. A view refers only to what its own
 * identity has read, but equal objects share their memory. Losing any of it only costs bytes on a link.
 */
import { crc32 } from "node:zlib";
import { keyOf, type RawObject } from "../kube/index.js";

/** Rough sizes of the bookkeeping. */
const OVERHEAD_BYTES = { object: 400, entry: 48, view: 600 };
/** An eviction frees this much more than it must, because it looks at every node. */
const EVICT_TO = 0.95;

export interface Copy {
  id: string;
  key: string;
  version: number;
  checksum: number;
  raw: Buffer;
  users: number;
}

export interface ViewCopy {
  readonly node: NodeCopies;
  readonly objects: Map<string, Copy>;
  /** Each of `objects` was the newest of its key at this version. */
  version: number;
  /** The watch that keeps it current. No other request changes it meanwhile. */
  watch: object | undefined;
  requests: number;
}

interface NodeCopies {
  name: string;
  /** The least recently used is first. */
  views: Map<string, ViewCopy>;
  /** What it would take if it shared nothing. */
  bytes: number;
}

export class ObjectCopies {
  bytes = 0;
  evictions = 0;
  restorations = 0;
  private readonly nodes = new Map<string, NodeCopies>();
  private readonly copies = new Map<string, Copy>();

  constructor(private readonly maxBytes: number) {}

  get hasRoom(): boolean {
    return this.bytes < EVICT_TO * this.maxBytes;
  }

  /** The view `id` of a node. It may be emptied at any time, but stays the same object until `signal` aborts. */
  open(name: string, id: string, signal: AbortSignal): ViewCopy {
    signal.throwIfAborted();
    const node = this.nodes.get(name) ?? { name, views: new Map(), bytes: 0 };
    this.nodes.set(name, node);
    const view: ViewCopy = node.views.get(id) ?? {
      node,
      objects: new Map(),
      version: 0,
      watch: undefined,
      requests: 0,
    };
    if (!node.views.delete(id)) this.count(node, OVERHEAD_BYTES.view);
    node.views.set(id, view);
    view.requests++;
    signal.addEventListener("abort", () => view.requests--);
    this.evict();
    return view;
  }

  set(view: ViewCopy, item: RawObject): void {
    const [key, checksum] = [keyOf(item), crc32(item.raw)];
    const id = `${key} ${item.version} ${checksum}`;
    this.delete(view, key);
    let copy = this.copies.get(id);
    if (copy && !copy.raw.equals(item.raw)) return;
    if (!copy) {
      copy = { id, key, version: item.version, checksum, raw: Buffer.allocUnsafeSlow(item.raw.length), users: 0 };
      copy.raw.set(item.raw);
      this.copies.set(id, copy);
      this.bytes += copy.raw.length + OVERHEAD_BYTES.object;
    }
    copy.users++;
    view.objects.set(copy.key, copy);
    this.count(view.node, OVERHEAD_BYTES.entry, copy.raw.length);
    this.evict();
  }

  delete(view: ViewCopy, key: string): void {
    const copy = view.objects.get(key);
    if (!copy) return;
    view.objects.delete(key);
    this.count(view.node, -OVERHEAD_BYTES.entry, -copy.raw.length);
    if (--copy.users > 0) return;
    this.copies.delete(copy.id);
    this.bytes -= copy.raw.length + OVERHEAD_BYTES.object;
  }

  /** Forgets the objects that are newer than `version`. */
  keepUpTo(view: ViewCopy, version: number): void {
    for (const [key, copy] of view.objects) if (copy.version > version) this.delete(view, key);
  }

  private count(node: NodeCopies, ownBytes: number, sharedBytes = 0): void {
    this.bytes += ownBytes;
    node.bytes += ownBytes + sharedBytes;
  }

  /** Views that no request uses go first. The nodes that have the most lose theirs first, so a greedy one pays. */
  private evict(): void {
    if (this.bytes <= this.maxBytes) return;
    const nodes = [...this.nodes.values()].sort((a, b) => b.bytes - a.bytes);
    for (const isInUse of [false, true]) {
      for (const node of nodes) {
        for (const [id, view] of node.views) {
          if (this.bytes <= EVICT_TO * this.maxBytes) return;
          if (view.requests > 0 === isInUse) this.drop(id, view);
        }
      }
    }
  }

  private drop(id: string, view: ViewCopy): void {
    const { node } = view;
    if (view.requests > 0 && view.objects.size > 0) this.evictions++;
    this.keepUpTo(view, -1);
    if (view.requests > 0) return;
    node.views.delete(id);
    this.count(node, -OVERHEAD_BYTES.view);
    if (node.views.size === 0) this.nodes.delete(node.name);
  }
}

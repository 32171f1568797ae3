/**
 * Codes a list against a hub's view, with no memory of that hub. A view at some version has every object of the list
 * that has not changed since. So those are only named, in runs of neighbours, and the rest is sent.
 */
import { crc32 } from "node:zlib";
import {
  EMPTY,
  MESSAGE,
  message,
  PIECE_BYTES,
  type Pieces,
  separatorBefore,
  shortName,
  sized,
  uint32,
  type ViewHint,
} from "../gateway-api/index.js";
import { type Encoding, keyOf, type RawObject } from "../kube/index.js";

/** A longer run is split, so that the hub sees progress. */
const MAX_RUN = 512;

interface Run {
  firstKey: string;
  count: number;
  checksum: number;
  /** The short name of each object after the first. Without them, the hub takes its next `count` objects. */
  names: number[];
}

export class ListEncoder {
  private messages: Buffer[] = [];
  /** The bytes after the last complete object. */
  private unparsed: Buffer[] = [];
  private literal: Buffer[] = [];
  private literalBytes = 0;
  private run: Run | undefined;
  private lastKey = "";
  private isSorted = true;
  /** Whether the list so far is one run. If it stays so, it has probably lost no object either. */
  private isUnchanged: boolean;

  constructor(
    private readonly view: ViewHint,
    private readonly encoding: Encoding,
    private readonly pieces: Pieces,
  ) {
    this.isUnchanged = !view.isDetailed;
  }

  /** `items` are the objects that this chunk completed. Returns the messages that are ready. */
  push(chunk: Buffer, items: readonly RawObject[]): Buffer[] {
    this.unparsed.push(chunk);
    if (items.length === 0) return [];
    let rest: Buffer = Buffer.concat(this.unparsed);
    for (const item of items) {
      // An object's bytes are not in the list if the server has indented them.
      const at = rest.indexOf(item.raw);
      this.add(at < 0 ? rest : rest.subarray(0, at), at < 0 ? undefined : item);
      rest = at < 0 ? EMPTY : rest.subarray(at + item.raw.length);
    }
    this.unparsed = [rest];
    return this.messages.splice(0);
  }

  /** Returns the messages for all the bytes so far. */
  flush(): Buffer[] {
    if (this.run && this.isUnchanged) this.run.names = [];
    this.add(Buffer.concat(this.unparsed.splice(0)), undefined);
    this.endLiteral();
    return this.messages.splice(0);
  }

  private add(before: Buffer, item: RawObject | undefined): void {
    const key = item ? keyOf(item) : this.lastKey;
    this.isSorted &&= key >= this.lastKey;
    this.lastKey = key;
    if (!item || item.version === 0 || item.version > this.view.version) {
      this.isUnchanged = false;
      this.endRun();
      this.addLiteral(before);
      if (item) this.addLiteral(item.raw);
      return;
    }
    const { run } = this;
    const hasRoom = run && this.isSorted && (this.isUnchanged || run.count < MAX_RUN);
    if (hasRoom && before.equals(separatorBefore(item.raw, this.encoding))) {
      run.count++;
      run.checksum = crc32(item.raw, run.checksum);
      run.names.push(shortName(key));
      return;
    }
    if (run) this.isUnchanged = false;
    this.endRun();
    this.addLiteral(before);
    this.endLiteral();
    this.run = { firstKey: key, count: 1, checksum: crc32(item.raw), names: [] };
  }

  private addLiteral(bytes: Buffer): void {
    if (this.literalBytes + bytes.length > PIECE_BYTES) this.endLiteral();
    this.literal.push(bytes);
    this.literalBytes += bytes.length;
  }

  private endLiteral(): void {
    this.messages = this.messages.concat(this.pieces.encode(Buffer.concat(this.literal.splice(0))));
    this.literalBytes = 0;
  }

  private endRun(): void {
    if (!this.run) return;
    const { firstKey, count, checksum, names } = this.run;
    const packed = Buffer.allocUnsafe(2 * names.length);
    for (const [index, name] of names.entries()) packed.writeUInt16BE(name, 2 * index);
    this.messages.push(message(MESSAGE.held, sized(Buffer.from(firstKey)), count, uint32(checksum), packed));
    this.run = undefined;
  }
}

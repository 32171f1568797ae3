/** Finds and replaces parts of JSON text without parsing it, so that 64-bit integers and unknown fields survive. */
import { Chunks } from "./chunks.js";
import { WireError } from "./codec.js";

const [QUOTE, BACKSLASH, COMMA, COLON, SPACE] = [0x22, 0x5c, 0x2c, 0x3a, 0x20];
const [OPEN_OBJECT, CLOSE_OBJECT, OPEN_ARRAY, CLOSE_ARRAY] = [0x7b, 0x7d, 0x5b, 0x5d];
const WHITESPACE = [SPACE, 0x09, 0x0a, 0x0d];

export type JsonObject = Record<string, unknown>;

export function asObject(value: unknown): JsonObject {
  return typeof value === "object" && value !== null ? (value as JsonObject) : {};
}

export function asString(value: unknown): string {
  return typeof value === "string" ? value : "";
}

export function parseObject(text: Buffer): JsonObject {
  let value: unknown;
  try {
    value = JSON.parse(text.toString());
  } catch {
    // The parser's own message quotes the text, which may be a Secret.
    throw new WireError("the text is not JSON");
  }
  if (typeof value !== "object" || value === null || Array.isArray(value)) throw new WireError("not a JSON object");
  return value as JsonObject;
}

function closingQuote(text: Buffer, opening: number): number {
  for (let at = opening + 1; at < text.length; at++) {
    if (text[at] === QUOTE) return at;
    if (text[at] === BACKSLASH) at++;
  }
  throw new WireError("a JSON string has no end");
}

/** Yields the byte range of each member's value in an object, or of each element in an array (with an empty name). */
export function* children(text: Buffer): Generator<{ name: string; start: number; end: number }> {
  let [depth, start, name] = [0, 0, ""];
  for (let at = 0; at < text.length; at++) {
    const byte = text[at];
    if (byte === QUOTE) at = closingQuote(text, at);
    else if (byte === OPEN_OBJECT || byte === OPEN_ARRAY) {
      if (++depth === 1) start = at + 1;
    } else if (depth === 1 && byte === COLON) {
      name = JSON.parse(text.toString("utf8", start, at));
      start = at + 1;
    } else if (byte === COMMA ? depth === 1 : (byte === CLOSE_OBJECT || byte === CLOSE_ARRAY) && depth-- === 1) {
      while (start < at && (text[start] ?? 0) <= SPACE) start++;
      if (start < at) yield { name, start, end: at };
      start = at + 1;
    }
  }
}

export function member(text: Buffer, wanted: string): Buffer | undefined {
  for (const { name, start, end } of children(text)) if (name === wanted) return text.subarray(start, end);
  return undefined;
}

/** Replaces the value at `path`, which must exist. */
export function replaceMember(text: Buffer, path: readonly string[], value: Buffer): Buffer {
  if (path.length === 0) return value;
  for (const { name, start, end } of children(text)) {
    if (name !== path[0]) continue;
    const inner = replaceMember(text.subarray(start, end), path.slice(1), value);
    return Buffer.concat([text.subarray(0, start), inner, text.subarray(end)]);
  }
  throw new WireError(`the object has no ${path[0]}`);
}

/** Removes indentation. The server indents its responses to curl and browsers, and an event must fit on one line. */
export function onOneLine(text: Buffer): Buffer {
  const firstBreak = text.indexOf("\n");
  if (firstBreak < 0) return text;
  if (firstBreak === text.length - 1) return text.subarray(0, firstBreak);
  const line = Buffer.allocUnsafe(text.length);
  let length = 0;
  for (let at = 0; at < text.length; at++) {
    const byte = text[at] ?? 0;
    if (byte === QUOTE) {
      const end = closingQuote(text, at);
      length += text.copy(line, length, at, end + 1);
      at = end;
    } else if (byte > SPACE) line[length++] = byte;
  }
  return Buffer.from(line.subarray(0, length));
}

/** Splits a list into its objects as it arrives, so that a large list is never in memory twice. */
export class ListSplitter {
  /** The member that holds the objects. */
  arrayName: "items" | "rows" | undefined;
  private readonly envelope = new Chunks();
  private readonly element = new Chunks();
  private envelopeText = "";
  private inArray = false;
  private depth = 0;
  private inString = false;
  private escaped = false;
  /** The last byte at the level of the array itself, not counting whitespace or the contents of its objects. */
  private lastToken = OPEN_ARRAY;

  push(chunk: Buffer): Buffer[] {
    const elements: Buffer[] = [];
    let { depth, inString, escaped } = this;
    let from = 0;
    for (let at = 0; at < chunk.length; at++) {
      const byte = chunk[at];
      if (inString) {
        if (escaped) escaped = false;
        else if (byte === BACKSLASH) escaped = true;
        else if (byte === QUOTE) inString = false;
        continue;
      }
      if (depth === 2 && this.inArray) this.checkToken(byte ?? 0);
      if (byte === QUOTE) inString = true;
      else if (byte === OPEN_OBJECT || byte === OPEN_ARRAY) {
        depth++;
        if (depth === 3 && this.inArray) from = at;
        else if (depth === 2 && byte === OPEN_ARRAY) {
          this.openArray(chunk.subarray(from, at + 1));
          from = at + 1;
        }
      } else if (byte === CLOSE_OBJECT || byte === CLOSE_ARRAY) {
        depth--;
        if (depth === 2 && this.inArray) {
          this.element.add(chunk.subarray(from, at + 1));
          elements.push(this.element.borrow());
        } else if (depth === 1 && this.inArray) {
          this.inArray = false;
          from = at;
        }
      }
    }
    if (!this.inArray) this.envelope.add(chunk.subarray(from));
    else if (depth > 2) this.element.add(chunk.subarray(from));
    Object.assign(this, { depth, inString, escaped });
    return elements;
  }

  /** Parses the rest of the list, without its objects. */
  end(): JsonObject {
    // A random marker replaces the objects. It reveals a duplicate member, which would override the array.
    const marker = this.arrayName ? String(Math.random()) : "";
    const list = parseObject(Buffer.concat([Buffer.from(this.envelopeText + marker), this.envelope.take()]));
    // A list whose objects were not extracted must not be mistaken for an empty list.
    const isEmptied = (name: string): boolean =>
      name === this.arrayName ? JSON.stringify(list[name]) === `[${marker}]` : (list[name] ?? null) === null;
    if (!isEmptied("items") || !isEmptied("rows")) throw new WireError("the list's objects are not in one array");
    return list;
  }

  /** Validates a byte between objects. No JSON parser sees those bytes, and skipping them could shorten the list. */
  private checkToken(byte: number): void {
    if (WHITESPACE.includes(byte)) return;
    const isAfterObject = this.lastToken === OPEN_OBJECT;
    const fits = byte === CLOSE_ARRAY ? this.lastToken !== COMMA : byte === (isAfterObject ? COMMA : OPEN_OBJECT);
    if (!fits) throw new WireError("the list holds something other than objects");
    this.lastToken = byte;
  }

  private openArray(upToBracket: Buffer): void {
    this.envelope.add(upToBracket);
    if (this.arrayName) return;
    const text = this.envelope.take().toString();
    this.envelopeText += text;
    this.arrayName = /[{,]\s*"(items|rows)"\s*:\s*\[$/.exec(text)?.[1] as typeof this.arrayName;
    this.inArray = this.arrayName !== undefined;
  }
}

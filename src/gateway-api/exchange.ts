/**
 * The heads of a request and its answer, and whole bodies. Both ends keep earlier exchanges of a connection in numbered
 * slots. A request names one as its base, and one in which to keep this exchange.
 */
import { crc32 } from "node:zlib";
import type { CredentialMode, Headers } from "../cloud/index.js";
import { WireError } from "../kube/index.js";
import { applyDelta, encodeDelta, expandedLength } from "./delta.js";
import { EMPTY, Fields, MESSAGE, message, sized, uint32 } from "./messages.js";
import type { Content } from "./privacy.js";
import type { Slot } from "./slot.js";
import { type IssuedTokens, joinTokens, REFERENCE_BYTES, splitTokens } from "./tokens.js";

/** A longer body is sent in pieces, and is never a base. */
export const MAX_WHOLE_BYTES = 512 * 1024;
/** This is above what HTTP/2 would carry to the API server. */
export const MAX_HEAD_BYTES = 256 * 1024;
/** The hub's base is not the sender's. The receiver has done nothing with the message. */
export class WrongBase extends WireError {}

/** It travels as JSON, and a field that the receiver does not know is ignored. */
export interface RequestHead {
  mode: CredentialMode;
  method: string;
  path: string;
  /** All but `authorization`, which is never compressed. */
  headers: Headers;
  requireReady?: boolean | undefined;
  /** Set for a list or a watch of one of the hub's views. */
  view?: ViewHint | undefined;
}

export interface ViewHint {
  id: string;
  /** The hub holds the view as it was at this version. With 0 the gateway assumes that it holds nothing. */
  version: number;
  /** For a list: objects may be gone, so each held one must be named. */
  isDetailed?: boolean | undefined;
  /** For a watch: its number in shared bookmarks. */
  watch?: number | undefined;
}

export interface Request {
  head: RequestHead;
  authorization: string;
  /** Undefined if the body follows in `data` messages. */
  body: Buffer | undefined;
}

const [IS_STREAMED, HAS_NEW_TOKEN, HAS_ISSUED_TOKEN] = [1, 2, 4];
const UUID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/;

/** One request and its answer. `slot` begins as the base, and takes each part once that has been coded or decoded. */
export class Exchange {
  readonly slot: Slot;
  private requestBody = EMPTY;

  /** The receiver of a request learns its `content` by decoding it. */
  constructor(
    private readonly base: Slot,
    public content: Content = "opaque",
    private readonly issued?: IssuedTokens,
  ) {
    this.slot = { ...base };
  }

  encodeRequest(from: number, keepIn: number, { head, authorization, body }: Request): Buffer {
    const text = Buffer.from(JSON.stringify(head));
    const hasNewToken = authorization !== this.base.authorization;
    const reference = hasNewToken ? this.issued?.referenceTo(authorization) : undefined;
    this.noteRequest(text, authorization, body);
    return message(
      MESSAGE.head,
      from,
      keepIn,
      (body ? 0 : IS_STREAMED) + (reference ? HAS_ISSUED_TOKEN : hasNewToken ? HAS_NEW_TOKEN : 0),
      uint32(this.baseChecksum()),
      reference ?? (hasNewToken ? sized(Buffer.from(authorization, "latin1")) : EMPTY),
      sized(encodeDelta(text, this.content === "opaque" ? undefined : this.base.requestHead)),
      encodeDelta(body ?? EMPTY, this.mayCompressRequest ? this.requestBase(head) : undefined),
    );
  }

  /**
   * Reads the fields after the slots' numbers. `classify` checks the head, and `take` is told of each part's length
   * before that is expanded.
   */
  decodeRequest(fields: Fields, classify: (head: unknown) => Content, take: (bytes: number) => void): Request {
    const expand = (delta: Buffer, base: Buffer, maxBytes: number): Buffer => {
      if (expandedLength(delta, base) <= maxBytes) take(expandedLength(delta, base));
      return applyDelta(delta, base, maxBytes);
    };
    const flags = fields.number();
    if (fields.uint32() !== this.baseChecksum()) throw new WrongBase("the slot holds another exchange");
    const authorization = this.readAuthorization(flags, fields);
    const text = expand(fields.sized(), this.base.requestHead, MAX_HEAD_BYTES);
    const head = parsed(text) as RequestHead;
    this.content = classify(head);
    const body = flags & IS_STREAMED ? undefined : expand(fields.rest(), this.requestBase(head), MAX_WHOLE_BYTES);
    this.noteRequest(text, authorization, body);
    return { head, authorization, body };
  }

  /** An audit ID is random, so it is sent apart, in 16 bytes. */
  encodeHead(status: number, headers: Headers): Buffer {
    const id = headers["audit-id"];
    const packed = typeof id === "string" && UUID.test(id) ? Buffer.from(id.replaceAll("-", ""), "hex") : EMPTY;
    const text = Buffer.from(JSON.stringify([status, packed.length > 0 ? { ...headers, "audit-id": "" } : headers]));
    if (this.content !== "opaque") this.slot.answerHead = text;
    const delta = encodeDelta(text, this.content === "opaque" ? undefined : this.base.answerHead);
    return message(MESSAGE.head, sized(packed), delta);
  }

  decodeHead(fields: Fields): { status: number; headers: Headers } {
    const id = fields.sized().toString("hex");
    const text = applyDelta(fields.rest(), this.base.answerHead, MAX_HEAD_BYTES);
    const [status, headers] = [parsed(text)].flat();
    if (typeof status !== "number" || typeof headers !== "object" || !headers)
      throw new WireError("an answer has no status or no headers");
    if (this.content !== "opaque") this.slot.answerHead = text;
    const auditId = id && { "audit-id": id.replace(/^(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-") };
    return { status, headers: Object.assign(headers as Headers, auditId) };
  }

  encodeWhole(body: Buffer): Buffer {
    const split = this.content === "token" ? splitTokens(body) : undefined;
    const mayCompress = this.content === "objects" || split !== undefined;
    const rest = split?.rest ?? body;
    const delta = encodeDelta(rest, mayCompress ? this.answerBase() : undefined);
    if (mayCompress) this.slot.answerBody = rest;
    if (split) this.issued?.addFrom(body);
    const tokens = this.content === "token" ? sized(split?.tokens ?? EMPTY) : EMPTY;
    return message(MESSAGE.whole, uint32(crc32(body)), tokens, delta);
  }

  decodeWhole(fields: Fields): Buffer {
    const checksum = fields.uint32();
    const tokens = this.content === "token" ? fields.sized() : EMPTY;
    const rest = applyDelta(fields.rest(), this.answerBase(), MAX_WHOLE_BYTES);
    const body = tokens.length > 0 ? joinTokens(rest, new Fields(tokens)) : rest;
    if (crc32(body) !== checksum) throw new WrongBase("an answer fails its checksum");
    if (this.content === "objects" || tokens.length > 0) this.slot.answerBody = rest;
    if (tokens.length > 0) this.issued?.addFrom(body);
    return body;
  }

  private readAuthorization(flags: number, fields: Fields): string {
    if (flags & HAS_NEW_TOKEN) return fields.sized().toString("latin1");
    if (!(flags & HAS_ISSUED_TOKEN)) return this.base.authorization;
    const authorization = this.issued?.authorizationFor(fields.bytes(REFERENCE_BYTES));
    if (!authorization) throw new WrongBase("the token is no longer known");
    return authorization;
  }

  private get mayCompressRequest(): boolean {
    return this.content === "objects" || this.content === "token";
  }

  private noteRequest(head: Buffer, authorization: string, body = EMPTY): void {
    this.slot.authorization = authorization;
    if (this.content !== "opaque") this.slot.requestHead = head;
    if (!this.mayCompressRequest || body.length === 0) return;
    this.requestBody = body;
    this.slot.requestBody = body;
  }

  /** It covers the answer's base too, so that a wrong one is found before a write takes effect. */
  private baseChecksum(): number {
    const { authorization, requestHead, requestBody, answerHead, answerBody } = this.base;
    const parts = [Buffer.from(authorization), requestHead, requestBody, answerHead, answerBody];
    return parts.reduce((sum, part) => (part.length > 0 ? crc32(part, sum) : sum), 0);
  }

  /** A client that replaces an object sends back what it last got. */
  private requestBase({ method }: RequestHead): Buffer {
    return method === "PUT" ? this.base.answerBody : this.base.requestBody;
  }

  /** The answer to a write repeats most of the request. */
  private answerBase(): Buffer {
    return this.requestBody.length > 0 ? Buffer.concat([this.base.answerBody, this.requestBody]) : this.base.answerBody;
  }
}

function parsed(text: Buffer): unknown {
  try {
    return JSON.parse(text.toString());
  } catch {
    throw new WireError("a head is not JSON");
  }
}

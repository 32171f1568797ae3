/**
 * The heads of a request and its answer, and whole bodies. Both ends keep earlier exchanges of a connection in numbered
 * slots. A request names one as its base, and one in which to keep this exchange.
 */
import { crc32 } from "node:zlib";
import type { CredentialMode, Headers } from "../cloud/index.js";
import { WireError } from "../kube/index.js";
import { applyDelta, encodeDelta, expandedLength } from "./delta.js";
import { EMPTY, type Fields, MESSAGE, message, sized, uint32 } from "./messages.js";
import type { Content } from "./privacy.js";

/** A longer body is sent in pieces, and is never a base. */
export const MAX_WHOLE_BYTES = 512 * 1024;
/** This is above what HTTP/2 would carry to the API server. */
export const MAX_HEAD_BYTES = 256 * 1024;
/** The hub's bounds for one connection. With 127 slots, each number takes one byte. */
export const SLOTS = { count: 127, bytes: 1536 * 1024 };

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

/** One exchange, as both ends keep it. A body that may not be compressed is never kept. */
export interface Slot {
  authorization: string;
  requestHead: Buffer;
  requestBody: Buffer;
  answerHead: Buffer;
  answerBody: Buffer;
}

/** Slot 0. It is a part of the protocol, so a change to it needs a new version. */
export const FIRST_SLOT: Slot = {
  authorization: "",
  requestHead: Buffer.from(
    '{"mode":"caller","method":"POST","path":"/apis/discovery.k8s.io/v1/endpointslices?limit=500&labelSelector=' +
      '","content-length":"","content-type":"application/json","user-agent":"kubelet/v1. (linux/amd64) kubernetes/"}}' +
      '{"mode":"node","method":"GET","path":"/api/v1/namespaces/default/configmaps?fieldSelector=metadata.name%3D' +
      '&watch=true&resourceVersion=&allowWatchBookmarks=true&timeoutSeconds=","headers":{"accept":"application/vnd.' +
      'kubernetes.protobuf,application/json","accept-encoding":"gzip","user-agent":"edgehub/"},"view":{"id":"","version":,"watch":',
  ),
  requestBody: EMPTY,
  answerHead: Buffer.from(
    '[200,{"audit-id":"","cache-control":"no-cache, private","content-type":"application/vnd.kubernetes.protobuf;stream=watch' +
      'application/json","x-kubernetes-pf-flowschema-uid":"","x-kubernetes-pf-prioritylevel-uid":"","content-length":"","date":" GMT"}]',
  ),
  answerBody: EMPTY,
};

export function slotBytes({ authorization, requestHead, requestBody, answerHead, answerBody }: Slot): number {
  return authorization.length + requestHead.length + requestBody.length + answerHead.length + answerBody.length;
}

/** Gives each part memory of its own, as a slice would keep a network buffer alive. */
export function toKeep(slot: Slot): Slot {
  const own = (bytes: Buffer): Buffer => {
    if (bytes.length === bytes.buffer.byteLength) return bytes;
    const copy = Buffer.allocUnsafeSlow(bytes.length);
    copy.set(bytes);
    return copy;
  };
  const [requestHead, requestBody] = [own(slot.requestHead), own(slot.requestBody)];
  const [answerHead, answerBody] = [own(slot.answerHead), own(slot.answerBody)];
  return { authorization: slot.authorization, requestHead, requestBody, answerHead, answerBody };
}

export interface Request {
  head: RequestHead;
  authorization: string;
  /** Undefined if the body follows in `data` messages. */
  body: Buffer | undefined;
}

const [IS_STREAMED, HAS_NEW_TOKEN] = [1, 2];
const UUID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/;

/** One request and its answer. `slot` begins as the base, and takes each part once that has been coded or decoded. */
export class Exchange {
  readonly slot: Slot;
  private requestBody = EMPTY;

  /** The receiver of a request learns its `content` by decoding it. */
  constructor(
    private readonly base: Slot,
    public content: Content = "opaque",
  ) {
    this.slot = { ...base };
  }

  encodeRequest(from: number, keepIn: number, { head, authorization, body }: Request): Buffer {
    const text = Buffer.from(JSON.stringify(head));
    const hasNewToken = authorization !== this.base.authorization;
    this.noteRequest(text, authorization, body);
    return message(
      MESSAGE.head,
      from,
      keepIn,
      (body ? 0 : IS_STREAMED) + (hasNewToken ? HAS_NEW_TOKEN : 0),
      uint32(this.baseChecksum()),
      hasNewToken ? sized(Buffer.from(authorization, "latin1")) : EMPTY,
      sized(encodeDelta(text, this.content === "opaque" ? undefined : this.base.requestHead)),
      encodeDelta(body ?? EMPTY, this.content === "objects" ? this.requestBase(head) : undefined),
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
    const authorization = flags & HAS_NEW_TOKEN ? fields.sized().toString("latin1") : this.base.authorization;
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
    const delta = encodeDelta(body, this.content === "objects" ? this.answerBase() : undefined);
    if (this.content === "objects") this.slot.answerBody = body;
    return message(MESSAGE.whole, uint32(crc32(body)), delta);
  }

  decodeWhole(fields: Fields): Buffer {
    const checksum = fields.uint32();
    const body = applyDelta(fields.rest(), this.answerBase(), MAX_WHOLE_BYTES);
    if (crc32(body) !== checksum) throw new WrongBase("an answer fails its checksum");
    if (this.content === "objects") this.slot.answerBody = body;
    return body;
  }

  private noteRequest(head: Buffer, authorization: string, body = EMPTY): void {
    this.slot.authorization = authorization;
    if (this.content !== "opaque") this.slot.requestHead = head;
    if (this.content !== "objects" || body.length === 0) return;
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

import { createGunzip } from "node:zlib";
import type { CloudResponse } from "../cloud/index.js";
import { Pieces, type ViewHint } from "../gateway-api/index.js";
import { codecFor, type Encoding, type RawObject, WireError } from "../kube/index.js";
import type { Answer } from "./answer.js";
import { ListEncoder } from "./list-encoder.js";
import type { ObjectCopies, ViewCopy } from "./object-copies.js";

/** `copy` is undefined for objects that may not be a base. */
export interface ViewCall {
  view: ViewHint;
  encoding: Encoding;
  copies: ObjectCopies;
  copy: ViewCopy | undefined;
}

/** Sends what differs from the hub's view, and remembers the objects for the watch that follows. */
export async function answerList(answer: Answer, response: CloudResponse, call: ViewCall): Promise<void> {
  const parser = new ListParser(call);
  const encoder = new ListEncoder(call.view, call.encoding, new Pieces(answer.mayCompress));
  for await (const chunk of answer.inTurns(response.body)) {
    const messages = encoder.push(chunk, parser.push(chunk));
    await answer.send(parser.hasFailed ? messages.concat(encoder.flush()) : messages);
  }
  parser.end();
  answer.end(encoder.flush());
}

/** Passes on a list that the API server has compressed, for a hub that holds none of it. */
export async function answerGzippedList(answer: Answer, response: CloudResponse, call: ViewCall): Promise<void> {
  const [parser, pieces] = [new ListParser(call), new Pieces(false)];
  const gunzip = createGunzip({ chunkSize: 64 * 1024 });
  const parsing = (async () => {
    for await (const plain of answer.inTurns(gunzip)) parser.push(plain);
    parser.end();
  })().catch(() => {});
  try {
    for await (const chunk of response.body) {
      await answer.send(pieces.encode(chunk));
      await Promise.race([parsing, new Promise((written) => gunzip.write(chunk, written))]);
    }
    gunzip.end();
    await parsing;
  } finally {
    gunzip.destroy();
  }
  answer.end([]);
}

/** A list that cannot be parsed is still passed on, with no objects found. */
class ListParser {
  hasFailed = false;
  private readonly reader;

  constructor(private readonly call: ViewCall) {
    this.reader = codecFor(call.encoding).listReader();
  }

  push(chunk: Buffer): RawObject[] {
    const { copies, copy } = this.call;
    const items = this.attempt(() => this.reader.push(chunk)) ?? [];
    if (copy && !copy.watch) for (const item of items) copies.set(copy, item);
    return items;
  }

  end(): void {
    const { copy } = this.call;
    const position = this.attempt(() => this.reader.end().position);
    if (copy && !copy.watch && position && !position.continueToken) copy.version = position.version;
  }

  private attempt<Result>(parse: () => Result): Result | undefined {
    try {
      return this.hasFailed ? undefined : parse();
    } catch (error) {
      if (!(error instanceof WireError)) throw error;
      this.hasFailed = true;
      return undefined;
    }
  }
}

import { WireError } from "../kube/index.js";
import { applyDelta, encodeDelta, WINDOW_BYTES } from "./delta.js";
import { EMPTY, type Fields, MESSAGE, message } from "./messages.js";

/** A piece crosses even a slow link soon, so its reader sees progress. */
export const PIECE_BYTES = 32 * 1024;

/** One end of a body that is sent in `data` messages. Each is coded against the last bytes of those before it. */
export class Pieces {
  private history = EMPTY;

  constructor(private readonly mayCompress: boolean) {}

  encode(bytes: Buffer): Buffer[] {
    const messages: Buffer[] = [];
    for (let at = 0; at < bytes.length; at += PIECE_BYTES) {
      const piece = bytes.subarray(at, at + PIECE_BYTES);
      messages.push(message(MESSAGE.data, encodeDelta(piece, this.mayCompress ? this.history : undefined)));
      this.remember(piece);
    }
    return messages;
  }

  decode(fields: Fields): Buffer {
    const piece = applyDelta(fields.rest(), this.history, PIECE_BYTES);
    if (piece.length === 0) throw new WireError("a piece is empty");
    this.remember(piece);
    return piece;
  }

  private remember(piece: Buffer): void {
    if (this.mayCompress) this.history = Buffer.concat([this.history, piece]).subarray(-WINDOW_BYTES);
  }
}

import type { Listeners } from "../../base/listeners.js";
import { shelfKey } from "../../cache/guest-keys.js";
import type { Shelf } from "../../cache/shelf.js";
import { tokenKey } from "../../cache/token-key.js";
import { codecFor } from "../../kube/codecs.js";
import { encodingOfContentType } from "../../kube/forms.js";
import { readTokenRequest } from "../../kube/token-request.js";
import { wholeAnswer } from "../answer.js";
import { accepts, is, type StandIn, type Write } from "./write.js";

function keyOf({ asker, request, encoding, body }: Write): string {
  return shelfKey(asker, tokenKey(asker.identity, request.namespace, request.name, readTokenRequest(encoding, body)));
}

/** Gives the last real token for the same pod and audiences, with its expiry unchanged. `issued` hears of each new one. */
export function tokens(shelf: Shelf, issued: Listeners<[Write, answer: Buffer]>): StandIn {
  const keep = async (write: Write, body: Buffer): Promise<void> => {
    const key = keyOf(write);
    // No pod waits for a renewal, so it can share the sync of what `issued` leads to.
    const isRenewal = ((await shelf.savedAt(key)) ?? 0) > performance.timeOrigin;
    const saved = shelf.put(key, body, isRenewal);
    issued.emit(write, body);
    await saved;
  };
  return {
    repeatable: true,
    matches: (request) => is(request, "create", "", "serviceaccounts", "token"),
    async learn(write, wire, body) {
      if (wire.status === 201 && encodingOfContentType(wire.headers["content-type"])) await keep(write, body);
      else if (wire.status === 403 || wire.status === 404) await shelf.delete(keyOf(write));
    },
    async answer(write) {
      const held = await shelf.get(keyOf(write));
      if (!held) return undefined;
      const encoding = held.value.toString("latin1", 0, 1) === "{" ? "json" : "protobuf";
      const headers = { "content-type": codecFor(encoding).contentType };
      return accepts(write, encoding)
        ? wholeAnswer({ source: "cache", asOf: held.savedAt }, 201, headers, held.value)
        : undefined;
    },
  };
}

/** What a hub and a gateway exchange. docs/internals/gateway.md describes the protocol. */

export { applyDelta, encodeDelta } from "./delta.js";
export {
  Exchange,
  MAX_HEAD_BYTES,
  MAX_WHOLE_BYTES,
  type Request,
  type RequestHead,
  type ViewHint,
  WrongBase,
} from "./exchange.js";
export { EMPTY, Fields, MESSAGE, type Message, MessageReader, message, pack, sized, uint32 } from "./messages.js";
export { PIECE_BYTES, Pieces } from "./pieces.js";
export { type Content, contentOf, identityOf, kindOf } from "./privacy.js";
export {
  CALLER_HEADER,
  DETAIL_HEADER,
  GATEWAY_PORTS,
  PATHS,
  PROTOCOL_VERSION,
  REFUSED,
  VERSIONS_HEADER,
} from "./protocol.js";
export { FIRST_SLOT, SLOTS, type Slot, slotBytes, toKeep } from "./slot.js";
export { IssuedTokens } from "./tokens.js";
export { finishWrites, TUNNEL, TUNNEL_SESSION } from "./tunnel.js";
export { joinStreams, TunnelConnection } from "./tunnel-connection.js";
export { changeBase, separatorBefore, shortName, startOfEvent } from "./views.js";

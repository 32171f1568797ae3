import { objectFailure, type ResourceRequest, statusRepresentation } from "../kube/index.js";
import { type BufferedResponse, type ProxyResponse, statusResponse } from "./response.js";
import type { Transformer } from "./transformer.js";

/** Keeps the cloud's status and headers, and makes the encoder write a new body. */
function withoutBody(buffered: BufferedResponse | undefined): BufferedResponse | undefined {
  return buffered && { ...buffered, chunks: [] };
}

/** Applies the transformer to an object or a list. A watch applies it to each event by itself. */
export function transformResponse(
  answer: ProxyResponse,
  transformer: Transformer,
  request: ResourceRequest,
): ProxyResponse {
  if (answer.kind === "object") {
    const item = transformer.apply(answer.item, answer.representation);
    if (!item)
      return statusResponse(
        objectFailure(404, request, answer.item.name),
        { source: answer.source, asOf: answer.asOf },
        statusRepresentation([answer.representation]),
      );
    return item === answer.item ? answer : { ...answer, item, buffered: withoutBody(answer.buffered) };
  }
  if (answer.kind !== "list") return answer;
  const items = answer.items.flatMap((item) => {
    const seen = transformer.apply(item, answer.representation);
    if (!seen) return [];
    const companions = transformer.companions?.(item, answer.representation, "sent");
    return companions?.length ? [seen, ...companions.map((companion) => companion.item)] : seen;
  });
  const unchanged = items.length === answer.items.length && items.every((item, index) => item === answer.items[index]);
  return unchanged ? answer : { ...answer, items, buffered: withoutBody(answer.buffered) };
}

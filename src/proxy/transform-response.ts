import type { Lens } from "./transformer.js";
import { statusForm, type ResourceRequest, objectFailure } from "../kube/index.js";
import { type Answer, statusAnswer, type Wire } from "./response.js";

/** Keeps the cloud's status and headers, and has the body encoded anew. */
function withoutBody(wire: Wire | undefined): Wire | undefined {
  return wire && { ...wire, chunks: [] };
}

/** A watch has had its lens from the start, since it applies it to each event. */
export function filter(answer: Answer, lens: Lens, request: ResourceRequest): Answer {
  if (answer.is === "object") {
    const item = lens.apply(answer.item, answer.form);
    if (!item)
      return statusAnswer(
        objectFailure(404, request, answer.item.name),
        { source: answer.source, asOf: answer.asOf },
        statusForm([answer.form]),
      );
    return item === answer.item ? answer : { ...answer, item, wire: withoutBody(answer.wire) };
  }
  if (answer.is !== "list") return answer;
  const items = answer.items.flatMap((item) => lens.apply(item, answer.form) ?? []);
  const unchanged = items.length === answer.items.length && items.every((item, index) => item === answer.items[index]);
  return unchanged ? answer : { ...answer, items, wire: withoutBody(answer.wire) };
}

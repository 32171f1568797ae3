import { messageOf } from "../base/errors.js";
import type { Log } from "../base/log.js";
import { Refusal } from "../cache/source.js";
import { LinkError } from "../cloud/contract.js";
import { failure, StatusError } from "../kube/status.js";
import { type Answer, FROM_CLOUD, statusAnswer, wholeAnswer } from "./answer.js";
import { endToEnd } from "./exchange.js";

/** The one place where a failure becomes an answer. */
export function answerForFailure(error: unknown, log: Log): Answer {
  if (error instanceof StatusError) return statusAnswer(error.status);
  if (error instanceof Refusal) return wholeAnswer(FROM_CLOUD, error.status, endToEnd(error.headers), error.body);
  if (error instanceof LinkError) {
    const outcome = error.maybeSent ? "did not answer" : "cannot be reached";
    return statusAnswer(
      failure(503, `the cloud ${outcome} (${error.failure}), and Edge Hub cannot answer in its place`),
    );
  }
  log.error({ cause: messageOf(error), stack: (error as Error)?.stack }, "a request failed");
  return statusAnswer(failure(503, `Edge Hub could not answer: ${messageOf(error)}`));
}

/** `edgehub fleet --watch`. It outlasts the collector's restarts, and says when what it last printed may be old. */
import { Backoff, Emitter, safeText, sleep } from "../../base/index.js";
import type { NodeList } from "../../fleet-api/index.js";
import { CollectorError } from "./client.js";
import type { Question, Topic } from "./topics.js";

const RETRY_MS = { first: 500, max: 5_000 };
/** A large fleet changes all the time, and each redraw costs the collector a roll-up. */
const REDRAW_GAP_MS = 1_000;
const CLEAR_SCREEN = "\u001b[H\u001b[2J";

function printLine(value: unknown): void {
  process.stdout.write(`${safeText(JSON.stringify(value))}\n`);
}

/** Runs `follow` again whenever it fails for a passing reason, once it has called `begun`. */
async function persistently(follow: (begun: () => void) => Promise<void>): Promise<never> {
  const backoff = new Backoff(RETRY_MS.first, RETRY_MS.max);
  let state = "new" as "new" | "following" | "lost";
  const begun = (): void => {
    if (state === "lost") process.stderr.write("edgehub: the collector is back\n");
    state = "following";
    backoff.reset();
  };
  for (;;) {
    try {
      await follow(begun);
    } catch (error) {
      if (state === "new" || !(error instanceof CollectorError && error.isPassing)) throw error;
      if (state !== "lost") process.stderr.write(`edgehub: ${safeText(error.message)}; trying again\n`);
      state = "lost";
    }
    await sleep(backoff.nextMs());
  }
}

/** One event a line. Where the watch cannot resume, the events that follow are the difference. */
export function printEvents({ client, selection }: Question): Promise<never> {
  const known = new Set<string>();
  let version = "";
  return persistently(async (begun) => {
    const unconfirmed = new Set(version ? [] : known);
    try {
      for await (const event of client.watch({ ...selection, version })) {
        begun();
        const { type, node } = event;
        if (node) {
          printLine(type === "ADDED" && known.has(node.name) ? { ...event, type: "MODIFIED" } : event);
          unconfirmed.delete(node.name);
          if (type === "DELETED") known.delete(node.name);
          else known.add(node.name);
        } else {
          for (const name of unconfirmed)
            if (known.delete(name)) printLine({ type: "DELETED", version: "", node: { name } });
          unconfirmed.clear();
        }
        version = event.version;
      }
    } catch (error) {
      if (error instanceof CollectorError && error.status === 410) version = "";
      throw error;
    }
  });
}

/** Prints the answer again whenever it has changed. */
export function printChanges(topic: Topic, question: Question): Promise<never> {
  const { client, json } = question;
  return persistently(async (begun) => {
    const { version } = await client.call<NodeList>("GET", "v1/nodes", { limit: "1", summary: "true" });
    const [ended, stirred] = [new AbortController(), new Emitter()];
    let isDue = true;
    const listen = async (): Promise<void> => {
      // With no selectors: a node outside them can still bring a workload's new revision.
      for await (const _ of client.watch({ version, summary: "true" })) {
        if (ended.signal.aborted) return;
        isDue = true;
        stirred.emit();
      }
    };
    const redraw = async (): Promise<void> => {
      for (let last = ""; !ended.signal.aborted; await sleep(REDRAW_GAP_MS, ended.signal)) {
        if (!isDue) await stirred.next(ended.signal);
        if (ended.signal.aborted) return;
        isDue = false;
        const { value, text } = await topic.answer(question);
        begun();
        const printed = json ? JSON.stringify(value, (key, part) => (key === "version" ? undefined : part)) : text;
        if (printed === last) continue;
        if (json) printLine(value);
        else process.stdout.write(process.stdout.isTTY ? CLEAR_SCREEN + text : `${text}\n`);
        last = printed;
      }
    };
    await Promise.race([listen(), redraw()]).finally(() => ended.abort());
  });
}

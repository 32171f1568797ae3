/** Reads a container's log file. The runtime writes a line `TIME STREAM TAG TEXT` for each piece, and Docker a JSON object. */
import { type FileHandle, open, stat } from "node:fs/promises";
import { sleep } from "../../base/index.js";
import { shareThread } from "../share-thread.js";

export interface LogOptions {
  follow: boolean;
  timestamps: boolean;
  tailLines?: number | undefined;
  limitBytes?: number | undefined;
  /** In ms since 1970. */
  since?: number | undefined;
  /** `stdout` or `stderr`. By default both. */
  stream?: string | undefined;
}

export interface LogFile {
  file: FileHandle;
  path: string;
  isRunning(): Promise<boolean>;
}

interface Entry {
  time: string;
  stream: string;
  /** With its line break, unless it is the first part of a long line. Each character is one byte. */
  text: string;
}

const READ_BYTES = 32 * 1024;
/** The runtime cuts lines at 16 KiB, unless that is turned off. A longer one than this is left out. */
const MAX_LINE_BYTES = 4 * 1024 * 1024;
const FOLLOW = { readMs: 200, readsPerCheck: 5 };
const NEWLINE = 10;

/** Closes the file when it ends. */
export async function* readLog(log: LogFile, options: LogOptions, signal: AbortSignal): AsyncGenerator<Buffer> {
  const { since, stream, timestamps } = options;
  let [left, isNewLine] = [options.limitBytes ?? Infinity, true];
  for await (const lines of linesOf(log, options, signal)) {
    let output = "";
    for (const entry of lines.map(parseLine)) {
      if (!entry || (stream && entry.stream !== stream) || (since && Date.parse(entry.time) < since)) continue;
      output += timestamps && isNewLine ? `${withNanoseconds(entry.time)} ${entry.text}` : entry.text;
      isNewLine = entry.text.endsWith("\n");
    }
    if (output) yield Buffer.from(output.slice(0, left), "latin1");
    left -= output.length;
    if (left <= 0) return;
  }
}

async function* linesOf(
  { file, path, isRunning }: LogFile,
  { follow, tailLines }: LogOptions,
  signal: AbortSignal,
): AsyncGenerator<string[]> {
  const buffer = Buffer.allocUnsafe(READ_BYTES);
  let next: FileHandle | undefined;
  try {
    // A busy container may write faster than its log is read, so a read without `follow` has a fixed end.
    const { size } = await file.stat();
    let position = tailLines === undefined ? 0 : await startOfTail(file, size, tailLines, buffer);
    let [rest, idleReads, isLast] = ["", 0, !follow];
    while (!signal.aborted && (follow || position < size)) {
      await shareThread();
      const { bytesRead } = await file.read(buffer, 0, READ_BYTES, position);
      position += bytesRead;
      if (bytesRead > 0) {
        const lines = (rest + buffer.toString("latin1", 0, bytesRead)).split("\n");
        rest = lines.pop()?.slice(0, MAX_LINE_BYTES) ?? "";
        yield lines.filter(({ length }) => length < MAX_LINE_BYTES);
      } else if (next) {
        await file.close();
        [file, next, position, rest] = [next, undefined, 0, ""];
      } else if (isLast) return;
      else {
        await sleep(FOLLOW.readMs, signal);
        // After each of these, the file is read once more for its last lines.
        isLast = ++idleReads % FOLLOW.readsPerCheck === 0 && !(await isRunning());
        if (await wasRotated(file, path)) next = await open(path);
      }
    }
  } finally {
    await Promise.all([file.close(), next?.close()]);
  }
}

/** Kubelet renames a full log, and has the runtime start a new one. */
async function wasRotated(file: FileHandle, path: string): Promise<boolean> {
  const atPath = await stat(path).catch(() => undefined);
  return atPath !== undefined && atPath.ino !== (await file.stat()).ino;
}

/** An unfinished last line does not count. */
async function startOfTail(file: FileHandle, size: number, lines: number, buffer: Buffer): Promise<number> {
  let wanted = lines + 1;
  for (let end = size; end > 0; end -= READ_BYTES) {
    const start = Math.max(0, end - READ_BYTES);
    const { bytesRead } = await file.read(buffer, 0, end - start, start);
    for (let at = bytesRead; at > 0; ) {
      at = buffer.lastIndexOf(NEWLINE, at - 1);
      if (at >= 0 && --wanted === 0) return start + at + 1;
    }
  }
  return 0;
}

function parseLine(line: string): Entry | undefined {
  if (!line.startsWith("{")) {
    const [head, time = "", stream = "", tags = ""] = /^(\S+) (stdout|stderr) ([^ ]+) /.exec(line) ?? [];
    return head
      ? { time, stream, text: line.slice(head.length) + (tags.split(":")[0] === "P" ? "" : "\n") }
      : undefined;
  }
  try {
    const { time, stream, log } = JSON.parse(Buffer.from(line, "latin1").toString());
    return { time: String(time), stream, text: Buffer.from(log).toString("latin1") };
  } catch {
    return undefined;
  }
}

function withNanoseconds(time: string): string {
  return time.replace(/(T\d\d:\d\d:\d\d)\.?(\d*)/, (_, seconds, fraction) => `${seconds}.${fraction.padEnd(9, "0")}`);
}

import { appendFileSync, renameSync, writeFileSync } from "node:fs";
import { open } from "node:fs/promises";
import { join } from "node:path";
import { expect, test } from "vitest";
import { readLog } from "../../src/site-api/pods/log-file.js";
import { logOptionsIn } from "../../src/site-api/pods/logs.js";
import { scratchDir } from "../lab/scratch.js";

const line = (second: number, text: string, tag = "F", stream = "stdout") =>
  `2030-01-01T00:00:0${second}.5Z ${stream} ${tag} ${text}\n`;
const LOG = [
  line(1, "one"),
  line(2, "tw", "P"),
  line(3, "o ü\r"),
  "damaged\n",
  line(4, "", "F", "stderr"),
  "2030-01-01T0",
].join("");

async function start(content: string, query: string, isRunning = () => false) {
  const path = join(scratchDir("log"), "0.log");
  writeFileSync(path, content);
  const log = { file: await open(path), path, isRunning: async () => isRunning() };
  return { path, chunks: readLog(log, logOptionsIn(new URLSearchParams(query)), new AbortController().signal) };
}

async function rest(chunks: AsyncIterable<Buffer>) {
  const all = [];
  for await (const chunk of chunks) all.push(chunk);
  return Buffer.concat(all).toString();
}

test.each([
  ["", "one\ntwo ü\r\n\n"],
  ["tailLines=0", ""],
  ["tailLines=3", "o ü\r\n\n"],
  ["tailLines=99", "one\ntwo ü\r\n\n"],
  ["limitBytes=5", "one\nt"],
  ["stream=Stderr", "\n"],
  ["sinceTime=2030-01-01T01:00:03%2B01:00", "o ü\r\n\n"],
  ["timestamps=true&stream=Stdout", "2030-01-01T00:00:01.500000000Z one\n2030-01-01T00:00:02.500000000Z two ü\r\n"],
])("a log with %j", async (query, expected) => {
  expect(await rest((await start(LOG, query)).chunks)).toBe(expected);
});

test("a tail and a character may span reads", async () => {
  const texts = Array.from({ length: 3000 }, (_, index) => `${index} ${"€".repeat(index % 40)}`);
  const { chunks } = await start(texts.map((text) => line(1, text)).join(""), "tailLines=2000");
  expect(await rest(chunks)).toBe(`${texts.slice(1000).join("\n")}\n`);
});

test("Docker's format is read too", async () => {
  const { chunks } = await start('{"log":"ü\\n","stream":"stdout","time":"2030-01-01T00:00:01Z"}\n{broken\n', "");
  expect(await rest(chunks)).toBe("ü\n");
});

test("a followed log goes on through a rotation, and ends with its container", async () => {
  let isRunning = true;
  const { path, chunks } = await start(line(1, "first"), "follow=true", () => isRunning);
  expect(String((await chunks.next()).value)).toBe("first\n");
  renameSync(path, `${path}.old`);
  writeFileSync(path, line(3, "third"));
  appendFileSync(`${path}.old`, line(2, "second"));
  isRunning = false;
  expect(await rest(chunks)).toBe("second\nthird\n");
});

/** A read that fails says nothing about what is stored. */
import { existsSync } from "node:fs";
import * as files from "node:fs/promises";
import { join } from "node:path";
import { afterEach, expect, onTestFinished, test, vi } from "vitest";
import { until } from "../lab/index.js";
import { Stocked, stock } from "../storage/filled-storage.js";
import { seeded } from "./campaign.js";

vi.mock("node:fs/promises", { spy: true });
afterEach(() => void vi.resetAllMocks());

const real = await vi.importActual<typeof files>("node:fs/promises");
const ioError = () => Object.assign(new Error("EIO: i/o error, read"), { code: "EIO" });

function failReads(pattern: RegExp): void {
  const failing =
    (read) =>
    (path, ...rest) =>
      pattern.test(path) ? Promise.reject(ioError()) : read(path, ...rest);
  vi.mocked(files.open).mockImplementation(failing(real.open));
  vi.mocked(files.readFile).mockImplementation(failing(real.readFile));
}

function keepUp(stocked: Stocked): void {
  const life = new AbortController();
  const upkeep = stocked.storage.run(life.signal);
  onTestFinished(async () => {
    life.abort();
    await upkeep;
    await stocked.close();
  });
}

test.each([
  ["a store's tables", /\.ldb$/],
  ["a store's files and its receipts", /\.(ldb|log|receipts)$/],
])("when %s give I/O errors for a moment at the start, nothing is lost or mended", async (_, pattern) => {
  const { stocked, truth } = await stock(seeded());
  failReads(pattern);
  const booted = await Stocked.open(stocked.folder);
  vi.resetAllMocks();
  keepUp(booted);
  await until(() => booted.storage.isWritable, "the stores to open");
  expect(await booted.contents()).toEqual(truth);
  expect(existsSync(join(booted.folder, "edgehub/essential.db.damaged"))).toBe(false);
});

test("an I/O error that lasts is damage, and the store is mended", async () => {
  const { stocked } = await stock(seeded());
  failReads(/essential\.db\/\d+\.ldb$/);
  const booted = await Stocked.open(stocked.folder);
  const now = performance.now.bind(performance);
  const clock = vi.spyOn(performance, "now").mockImplementation(() => now() + 20_000);
  onTestFinished(() => clock.mockRestore());
  keepUp(booted);
  await until(() => booted.codes.includes("cache-damaged"), "the store to be mended");
});

test("a shelf whose index cannot be read offers no room, and still deletes", async () => {
  const first = await Stocked.open();
  const bounds = { entries: 10, bytes: 1_000 };
  for (const key of ["kept", "revoked"]) await first.storage.table(key, "essential", bounds).put(key, Buffer.from(key));
  await first.close();
  const second = await Stocked.open(first.folder);
  onTestFinished(() => second.close());
  const [kept, revoked] = ["kept", "revoked"].map((name) => second.storage.table(name, "essential", bounds));
  const scan = vi.spyOn(second.storage.stores.essential, "scan").mockRejectedValue(ioError());
  const hadRoom = await kept.hasRoom(1);
  await revoked.delete("revoked");
  scan.mockRestore();
  expect([hadRoom, await kept.keys(), await revoked.keys()]).toEqual([false, ["kept"], []]);
});

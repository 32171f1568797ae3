import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { type Counted, MonthCounter } from "../../src/link-usage/counter.js";
import { UsageFile } from "../../src/link-usage/usage-file.js";

const [MINUTE, HOUR, DAY] = [60_000, 3_600_000, 86_400_000];

/** A hub that sends 1 byte and receives 2 in each minute. */
function boot(date: string, stored?: Counted) {
  const counter = new MonthCounter(stored);
  const reading = { date: Date.parse(date), uptime: 0, sent: 0, received: 0, isOnline: true };
  const read = () => counter.count({ ...reading });
  const run = (ms: number) => {
    for (let left = ms; left > 0; left -= MINUTE) {
      reading.date += MINUTE;
      reading.uptime += MINUTE;
      reading.sent += 1;
      reading.received += 2;
      read();
    }
    return read();
  };
  return { reading, run };
}

test("a hub first started in mid-month projects the rest of the month, and a whole one", () => {
  const hub = boot("2027-04-21T00:00Z");
  expect(hub.run(59 * MINUTE).usage).toMatchObject({ sent: 59, projected: null, wholeMonth: null });
  expect(hub.run(2 * DAY - 59 * MINUTE).usage).toEqual({
    month: "2027-04",
    since: "2027-04-21T00:00:00.000Z",
    sent: 2880,
    received: 5760,
    projected: 10 * 4320,
    wholeMonth: 30 * 4320,
  });
});

test.each([
  ["2026-12-31", "2027-01", 31],
  ["2028-01-31", "2028-02", 29],
])("the month after %s begins at zero, and no byte is lost", (day, month, days) => {
  const { usage } = boot(`${day}T22:00:30Z`).run(DAY + 2 * HOUR);
  expect(usage).toMatchObject({ month, since: `${month}-01T00:00:00.000Z`, sent: 1441, previous: { sent: 119 } });
  expect((usage.projected as number) / 4320).toBeCloseTo(days, 1);
});

test("a shop that is off each night is projected at its real rate, and a month without power has no previous", () => {
  let counted: Counted | undefined;
  for (const day of ["01", "02", "03"]) counted = boot(`2027-04-${day}T00:00Z`, counted).run(12 * HOUR).counted;
  expect(boot("2027-04-04T00:00Z", counted).run(0).usage).toMatchObject({ sent: 2160, projected: 30 * 2160 });
  const later = boot("2027-06-04T00:00Z", counted).run(MINUTE).usage;
  expect([later.month, later.sent, later.previous]).toEqual(["2027-06", 1, undefined]);
});

const APRIL = boot("2027-04-01T00:00Z").run(DAY).counted;

test.each(["1970-01-01", "2027-03-15", "2027-04-20", "2031-01-01"])(
  "what was counted while the clock said %s moves to the right month when it is set",
  (wrong) => {
    const hub = boot(`${wrong}T00:00Z`, APRIL);
    hub.run(2 * HOUR);
    hub.reading.date = Date.parse("2027-04-03T00:00Z");
    const { usage, counted } = hub.run(0);
    expect(usage).toMatchObject({ month: "2027-04", since: "2027-04-01T00:00:00.000Z", sent: 1440 + 120 });
    expect(counted.months).toHaveLength(1);
  },
);

test("offline, a clock that is behind goes on with the stored month", () => {
  const hub = boot("1970-01-01T00:00Z", APRIL);
  hub.reading.isOnline = false;
  expect(hub.run(HOUR).usage).toMatchObject({ month: "2027-04", sent: 1500, clockBehind: true });
});

test("a date from the future that was stored does not outlast the next contact with the cloud", () => {
  const { counted } = boot("2031-01-01T00:00Z", APRIL).run(HOUR);
  const { usage } = boot("2027-04-03T00:00Z", counted).run(HOUR);
  expect([usage.month, usage.sent, usage.clockBehind]).toEqual(["2027-04", 1500, undefined]);
});

test("thirteen months are kept", () => {
  let counted: Counted | undefined;
  for (let year = 2027; year < 2047; year++) counted = boot(`${year}-01-01T00:00Z`, counted).run(MINUTE).counted;
  expect(counted?.months.map(({ month }) => Number(month.slice(0, 4)))).toEqual(
    Array.from({ length: 13 }, (_, at) => 2034 + at),
  );
});

function usageFile(text?: string) {
  const dir = mkdtempSync(join(tmpdir(), "usage-"));
  onTestFinished(() => rmSync(dir, { recursive: true }));
  const [path, warnings] = [join(dir, "link-usage.json"), [] as string[]];
  if (text !== undefined) writeFileSync(path, text);
  const log = { debug() {}, info() {}, error() {}, warn: (_, message) => void warnings.push(message) };
  return { path, warnings, file: new UsageFile(path, log) };
}

/** Stops after `minutes`. Returns the minutes at which the file was written. */
async function writesIn(file: UsageFile, minutes: number, totalAt: (minute: number) => number): Promise<number[]> {
  const [stop, written] = [new AbortController(), new Set<number>()];
  let minute = 0;
  const look = async () => void written.add((await file.read())?.at ?? 0);
  const sleep = async () => {
    await look();
    if (++minute === minutes) stop.abort();
  };
  const count = () => ({ counted: { at: minute, months: [] }, total: totalAt(minute) });
  await file.keep(count, { now: () => minute * MINUTE, sleep }, stop.signal);
  await look();
  return [...written].filter(Boolean);
}

test.each([
  ["a quiet link", (minute: number) => minute, [1, 31, 61, 70]],
  ["a burst", (minute: number) => (minute < 10 ? minute : 5e6), [1, 10]],
  ["no traffic", () => 0, []],
])("the file is written rarely with %s", async (_, totalAt, minutes) => {
  expect(await writesIn(usageFile().file, 70, totalAt)).toEqual(minutes);
});

test("format 1 is read", async () => {
  const text =
    '{"version":1,"at":1806624000000,"months":[{"month":"2027-04","since":1806537600000,"sent":1440,"received":2880}]}';
  expect(await usageFile(text).file.read()).toEqual(APRIL);
});

test.each(["", "null", '{"version":1', '{"version":1,"at":1,"months":[{}]}', '{"version":1,"at":9e15,"months":[]}'])(
  "the damaged file %j begins a new count",
  async (text) => {
    const { file, warnings } = usageFile(text);
    expect([await file.read(), warnings.length]).toEqual([undefined, 1]);
    expect(await writesIn(file, 1, () => 1)).toEqual([1]);
  },
);

test("a later release's file is left as it is", async () => {
  const { file, path } = usageFile('{"version":2}');
  await writesIn(file, 2, () => 1);
  expect(readFileSync(path, "utf8")).toBe('{"version":2}');
});

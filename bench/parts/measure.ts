import { readdirSync, readFileSync } from "node:fs";
import { cpus, loadavg } from "node:os";

export function median(values: number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

/** The time that all of a process's threads have run, in ms. Other load on the machine hardly changes it. */
export function cpuMs(pid: number): number {
  const nanoseconds = readdirSync(`/proc/${pid}/task`).map((thread) =>
    Number.parseInt(readFileSync(`/proc/${pid}/task/${thread}/schedstat`, "utf8"), 10),
  );
  return nanoseconds.reduce((sum, each) => sum + each, 0) / 1e6;
}

function procField(pid: number, file: string, name: string): number {
  const value = new RegExp(`^${name}:\\s*(\\d+)`, "m").exec(readFileSync(`/proc/${pid}/${file}`, "utf8"))?.[1];
  if (value === undefined) throw new Error(`/proc/${pid}/${file} has no ${name}`);
  return Number(value);
}

export const residentMb = (pid: number) => (procField(pid, "status", "VmRSS") * 1024) / 1e6;
export const peakMb = (pid: number) => (procField(pid, "status", "VmHWM") * 1024) / 1e6;
/** The bytes that the process has sent to the block layer, which counts whole pages. */
export const writtenBytes = (pid: number) => procField(pid, "io", "write_bytes");

/** Measures each contender in every round, and returns the medians. The order rotates, so none is always first. */
export async function takeTurns<Contender, Sample extends Record<string, number>>(
  contenders: Contender[],
  rounds: number,
  measure: (contender: Contender) => Promise<Sample>,
): Promise<Sample[]> {
  const samples: Sample[][] = contenders.map(() => []);
  for (let round = 0; round < rounds; round++) {
    for (let turn = 0; turn < contenders.length; turn++) {
      const index = (round + turn) % contenders.length;
      samples[index].push(await measure(contenders[index]));
    }
  }
  return samples.map(
    (all) =>
      Object.fromEntries(Object.keys(all[0]).map((key) => [key, median(all.map((sample) => sample[key]))])) as Sample,
  );
}

/** Three significant digits, as more would be noise. */
export function figure(value: number): string {
  return value.toLocaleString("en-US", { maximumSignificantDigits: 3 });
}

export function verdict(met: boolean): string {
  return met ? "met" : "MISSED";
}

export function printTable(title: string, heads: string[], rows: string[][]): void {
  const lines = [heads, heads.map(() => "---"), ...rows].map((cells) => `| ${cells.join(" | ")} |`);
  console.log(`\n${title}\n\n${lines.join("\n")}`);
}

export function printMachine(): void {
  console.log(`\n${cpus().length} x ${cpus()[0].model}, Node ${process.versions.node}, load ${figure(loadavg()[1])}`);
}

/** Ends the benchmark with one line, before anything is started. */
export function refuse(message: string): never {
  console.error(message);
  process.exit(1);
}

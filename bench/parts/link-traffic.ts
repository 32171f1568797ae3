import { type Link, mustRun } from "../../test/lab/index.js";
import { figure, verdict } from "./measure.js";

export interface Traffic {
  bytes: number;
  packets: number;
}

/** What one TCP segment carries at an MTU of 1,500. */
const SEGMENT_BYTES = 1_448;

/** The kernel's counts for each open connection of a link: segments and bytes in, and segments and bytes out. */
async function socketsOf(link: Link): Promise<Map<string, number[]>> {
  const filter = link.destinations.map(({ port }) => `sport = :${port}`).join(" or ");
  const lines = (await mustRun("ss", ["-HtinO", "state", "established", `( ${filter} )`])).trim().split("\n");
  const fields = ["segs_in", "bytes_received", "segs_out", "bytes_sent"];
  const countsIn = (line: string) => fields.map((name) => Number(new RegExp(` ${name}:(\\d+)`).exec(line)?.[1] ?? 0));
  return new Map(lines.map((line) => [line.split(/\s+/)[3], countsIn(line)]));
}

/**
 * Starts to count a link's bytes and TCP segments both ways, with bare acknowledgements. The lab's links have no MTU,
 * so each direction counts as at least its bytes in full segments. The segments of a closed connection are missed.
 */
export async function startCounting(link: Link): Promise<() => Promise<Traffic>> {
  const [bytes, before] = [link.bytes, await socketsOf(link)];
  return async () => {
    let packets = 0;
    for (const [peer, counts] of await socketsOf(link)) {
      const [segmentsIn, bytesIn, segmentsOut, bytesOut] = counts.map((now, at) => now - (before.get(peer)?.[at] ?? 0));
      packets += Math.max(segmentsIn, bytesIn / SEGMENT_BYTES) + Math.max(segmentsOut, bytesOut / SEGMENT_BYTES);
    }
    return { bytes: link.bytes - bytes, packets };
  };
}

export const TRAFFIC_HEADS = [
  "Work",
  "Gateway, bytes",
  "Direct, bytes",
  "Gateway, packets",
  "Direct, packets",
  "Ratio",
  "Target",
];

/** `maxBytes` is what the target allows. */
export function trafficRow(
  work: string,
  through: Traffic,
  direct: Traffic,
  target?: { text: string; maxBytes: number },
): string[] {
  const counts = [through.bytes, direct.bytes, through.packets, direct.packets].map(figure);
  if (target && through.bytes > target.maxBytes) process.exitCode = 1;
  const met = target ? `${target.text}, ${verdict(through.bytes <= target.maxBytes)}` : "";
  return [work, ...counts, `1/${figure(direct.bytes / through.bytes)}`, met];
}

export function scaled({ bytes, packets }: Traffic, factor: number): Traffic {
  return { bytes: bytes * factor, packets: packets * factor };
}

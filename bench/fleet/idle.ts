import { setTimeout as sleep } from "node:timers/promises";
import { annotate, SWITCH } from "../../test/autonomy/fixtures.js";
import { startCollector } from "../../test/fleet/collector.js";
import { deployReaders, mustRun, startControlPlane, startNode } from "../../test/lab/index.js";
import { CONTAINERD_SOCKET } from "../../test/lab/node/settings.js";
import type { Row } from "./scale.js";

const PODS = 3;
const TARGET_KILOBYTES = 100;
/** IPv4, and TCP with timestamps. */
const PACKET_HEADER_BYTES = 52;

/** The kernel's count of packets on the one connection to `port`, in both directions and including bare ACKs. */
async function packetsOn(port: number): Promise<number> {
  const details = await mustRun("ss", ["-tinH", "state", "established", `sport = :${port}`]);
  const counts = [...details.matchAll(/ segs_(?:in|out):(\d+)/g)].map(([, count]) => Number(count));
  if (counts.length !== 2) throw new Error(`There should be one connection to the collector:\n${details}`);
  return counts[0] + counts[1];
}

/** A real autonomous node with kubelet and containerd, on which nothing happens. */
export async function measureIdle(ms: number): Promise<Row[]> {
  console.log(`A real node with ${PODS} pods, idle for ${ms / 1000} s`);
  const cp = await startControlPlane();
  const node = await startNode(cp, { powerOn: false });
  const collector = await startCollector(cp.ca, { hosts: [node.hostAddress] });
  try {
    const uplink = await node.reach(collector.grpcPort);
    node.hubService.args.push(`--collector-addr=${uplink.host}:${uplink.port}`, `--cri-endpoint=${CONTAINERD_SOCKET}`);
    await node.powerOn();
    await node.waitUntilReady();
    await annotate(cp, node.nodeName, { [SWITCH]: "true" });
    await deployReaders(cp, node, PODS);
    const isSettled = ({ podCounts, reboot }) => podCounts.ready === PODS && reboot === "ready";
    await collector.untilNode(node.nodeName, isSettled, 180_000);

    const packetsBefore = await packetsOn(uplink.port);
    uplink.resetCounters();
    await sleep(ms);
    const [bytes, packets] = [uplink.bytes, (await packetsOn(uplink.port)) - packetsBefore];
    if (uplink.connections > 0) throw new Error("The node connected again, so it was not idle");
    const [tls, wire] = [bytes, bytes + packets * PACKET_HEADER_BYTES].map((sum) => (sum * 3_600) / ms);
    return [
      ["An hour, both ways, with TLS", `${tls.toFixed(0)} KB`],
      ["With TCP and IP headers", `${wire.toFixed(0)} KB`, wire < TARGET_KILOBYTES],
    ];
  } finally {
    await node.stop();
    await Promise.all([collector.daemon.kill(), cp.stop()]);
  }
}

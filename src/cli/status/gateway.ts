import { age, count, size } from "../../base/index.js";
import type { Report } from "./report.js";

const STATES: Record<string, string> = { "in-use": "in use", direct: "not in use, so the hub goes direct," };

export function gatewayLines({ gateway, tunnel }: Report, now: number): (string | false | undefined)[] {
  if (!gateway) return [];
  const { address, state, since, detail, plainBytes = 0, codedBytes = 0 } = gateway;
  return [
    `${address} is ${STATES[state] ?? state} for ${age(since, now)}`,
    detail,
    tunnel &&
      tunnel.state !== "off" &&
      `for kubectl logs and exec: ${tunnel.state}, with ${count(tunnel.open, "tunnel")}`,
    plainBytes > 0 && `${size(plainBytes)} of answers came as ${size(codedBytes)} since the hub started`,
  ];
}

/** The ports of a slice or of a subset, which all of its endpoints share. */
import type { Editable, Field } from "../kube/index.js";

export interface Port {
  name: string;
  protocol: string;
  port: number;
  appProtocol: string;
}

/** The two kinds number these fields differently. */
type PortFields = Record<keyof Port, Field>;

/** Equal for the same ports in any order. */
export function portsKey(ports: Port[]): string {
  return JSON.stringify(
    ports.map(({ name, protocol, port, appProtocol }) => [name, protocol, port, appProtocol]).sort(),
  );
}

export function portsKeyOf(messages: Editable[], fields: PortFields): string {
  return portsKey(
    messages.map((it) => ({
      name: it.string(fields.name),
      protocol: it.string(fields.protocol),
      port: it.integer(fields.port) ?? 0,
      appProtocol: it.string(fields.appProtocol),
    })),
  );
}

export function portMessages(blank: Editable, ports: Port[], fields: PortFields): Editable[] {
  return ports.map(({ name, protocol, port, appProtocol }) => {
    const message = blank.set(fields.name, name).set(fields.protocol, protocol).set(fields.port, port);
    return appProtocol ? message.set(fields.appProtocol, appProtocol) : message;
  });
}

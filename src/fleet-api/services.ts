/** Loads the gRPC service definitions from the .proto files. */
import { fileURLToPath } from "node:url";
import { loadSync, type ServiceDefinition } from "@grpc/proto-loader";
import { packageFile } from "../base/index.js";

export const protoPath = (file: string): string => fileURLToPath(packageFile(`proto/${file}`));

function serviceIn(file: string, name: string): ServiceDefinition {
  return loadSync(protoPath(file), { longs: Number, defaults: true })[name] as ServiceDefinition;
}

export const reportingService = (): ServiceDefinition => serviceIn("fleet.proto", "edgehub.fleet.v1.Reporting");
export const fleetService = (): ServiceDefinition => serviceIn("fleet.proto", "edgehub.fleet.v1.Fleet");

export function methodOf(service: ServiceDefinition, name: string): ServiceDefinition[string] {
  const method = service[name];
  if (!method) throw new Error(`the .proto file lacks ${name}`);
  return method;
}

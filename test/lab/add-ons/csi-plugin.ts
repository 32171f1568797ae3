// A CSI node plugin and its registrar in one program, for a pod. Its volumes are folders of the node.
import { spawnSync } from "node:child_process";
import { existsSync, mkdirSync, rmdirSync, rmSync } from "node:fs";
import { dirname } from "node:path";
import { promisify } from "node:util";
import { Server, ServerCredentials, type ServiceDefinition, type UntypedServiceImplementation } from "@grpc/grpc-js";
import { fromJSON } from "@grpc/proto-loader";
import protobuf from "protobufjs";
import type { Json } from "../client.js";

const NODE_API = `syntax = "proto3"; package csi.v1;
message Empty {}
message Topology { map<string, string> segments = 1; }
message Info { string node_id = 1; Topology accessible_topology = 3; }
message Publish { string volume_id = 1; string target_path = 4; map<string, string> volume_context = 8; }
message Unpublish { string target_path = 2; }
service Node {
  rpc NodeGetInfo(Empty) returns (Info);
  rpc NodeGetCapabilities(Empty) returns (Empty);
  rpc NodePublishVolume(Publish) returns (Empty);
  rpc NodeUnpublishVolume(Unpublish) returns (Empty);
}`;

const REGISTRATION_API = `syntax = "proto3"; package pluginregistration;
message Empty {}
message Info { string type = 1; string name = 2; string endpoint = 3; repeated string supported_versions = 4; }
message Status { bool plugin_registered = 1; string error = 2; }
service Registration {
  rpc GetInfo(Empty) returns (Info);
  rpc NotifyRegistrationStatus(Status) returns (Empty);
}`;

const { name, nodeName, topology, needsToken } = JSON.parse(process.argv[2]);
const endpoint = `/var/lib/kubelet/plugins/${name}/csi.sock`;
const registrationSocket = `/var/lib/kubelet/plugins_registry/${name}-reg.sock`;

async function serve(socket: string, api: string, service: string, methods: Record<string, (request: Json) => Json>) {
  const handlers: UntypedServiceImplementation = {};
  for (const [method, answer] of Object.entries(methods)) {
    handlers[method] = (call: Json, done: Json) => {
      try {
        done(null, answer(call.request) ?? {});
      } catch (error) {
        done(error);
      }
    };
  }
  const server = new Server();
  server.addService(fromJSON(protobuf.parse(api).root.toJSON())[service] as ServiceDefinition, handlers);
  mkdirSync(dirname(socket), { recursive: true });
  rmSync(socket, { force: true });
  await promisify(server.bindAsync.bind(server))(`unix://${socket}`, ServerCredentials.createInsecure());
}

/** Kubelet deregisters a driver whose registration socket goes. */
function exit(code: number): never {
  rmSync(registrationSocket, { force: true });
  process.exit(code);
}
process.on("SIGTERM", () => exit(0));

await serve(endpoint, NODE_API, "csi.v1.Node", {
  NodeGetInfo: () => ({
    nodeId: nodeName,
    accessibleTopology: topology && { segments: { [`${name}/node`]: nodeName } },
  }),
  NodeGetCapabilities() {},
  NodePublishVolume({ volumeId, targetPath, volumeContext }) {
    if (needsToken && !volumeContext?.["csi.storage.k8s.io/serviceAccount.tokens"]) throw new Error("No token");
    const source = `/var/lib/csi-volumes/${name}/${volumeId}`;
    for (const dir of [source, targetPath]) mkdirSync(dir, { recursive: true });
    spawnSync("umount", [targetPath]);
    const { status, stderr } = spawnSync("mount", ["-o", "bind", source, targetPath]);
    if (status !== 0) throw new Error(String(stderr));
    console.log(`published ${volumeId}`);
  },
  NodeUnpublishVolume({ targetPath }) {
    spawnSync("umount", [targetPath]);
    if (existsSync(targetPath)) rmdirSync(targetPath);
  },
});

await serve(registrationSocket, REGISTRATION_API, "pluginregistration.Registration", {
  GetInfo: () => ({ type: "CSIPlugin", name, endpoint, supportedVersions: ["1.0.0"] }),
  NotifyRegistrationStatus({ pluginRegistered, error }) {
    console.log(pluginRegistered ? "registered" : `not registered: ${error}`);
    // As the stock registrar does, so that kubelet restarts it.
    if (!pluginRegistered) exit(1);
  },
});

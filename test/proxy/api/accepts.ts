import { PROTOBUF } from "../../lab/index.js";

const as = (type, kind) => `${type};as=${kind};g=meta.k8s.io;v=v1`;

/** The `Accept` headers of real clients. */
export const ACCEPT = {
  json: "application/json",
  protobuf: `${PROTOBUF},application/json`,
  table: `${as("application/json", "Table")},application/json;as=Table;v=v1beta1;g=meta.k8s.io,application/json`,
  metadata: as("application/json", "PartialObjectMetadata"),
  metadataList: as("application/json", "PartialObjectMetadataList"),
  protobufMetadata: `${as(PROTOBUF, "PartialObjectMetadata")},application/json`,
  protobufMetadataList: `${as(PROTOBUF, "PartialObjectMetadataList")},application/json`,
  discovery: ["v2", "v2beta1"]
    .map((version) => `application/json;g=apidiscovery.k8s.io;v=${version};as=APIGroupDiscoveryList,`)
    .join("")
    .concat("application/json"),
};

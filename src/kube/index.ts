
export { Chunks } from "./codec/chunks.js";
export { type Change, type Codec, type Item, LARGEST_OBJECT_BYTES, type ListPosition, type ObjectAnswer, type Shell, type WatchEvent, WireError, keyOf, kindOfBareItems, parseVersion } from "./codec/codec.js";
export { codecFor } from "./codec/codecs.js";
export { Editable, type Field, editItem, editable, isWhole, readItem } from "./codec/editable.js";
export { eventPayload, eventSplitter } from "./codec/event-frames.js";
export { type JsonObject, asObject, asString, parseObject } from "./codec/json-text.js";
export { envelope, field, integerField, lengthOf, openEnvelope, replaceValue, valueAt } from "./codec/protobuf-wire.js";
export { type Encoding, type Form, JSON_TYPE, PROTOBUF_TYPE, acceptHeader, acceptedForms, encodingOf, encodingOfContentType, formOfAnswer, isTable, statusForm } from "./codec/representations.js";
export { type Matcher, matcherFor, placeFits, selectsByPlace } from "./request/matching.js";
export { isLeaseWrite, isNodeLease } from "./request/node-lease.js";
export { type Query, nameIn, queryForName, queryPath, remainder, selectsAll } from "./request/query.js";
export { type Freshness, type GetRead, type ListRead, type ParsedRead, type Read, type WatchRead, parseRead } from "./request/read.js";
export { type ApiRequest, type ResourceRequest, type ResourceType, type Verb, apiVersionOf, discoveryPath, flagOf, groupResource, parseRequest, resourcePath } from "./request/request.js";
export { SelectorError, formatFieldTerm, formatLabelTerm, labelsMatch, parseFieldSelector, parseLabelSelector } from "./request/selectors.js";
export { CONFIG_MAP, CONTAINER, ENDPOINTS, ENV_VAR, METADATA, OBJECT, OBJECT_REFERENCE, POD_SPEC, SERVICE_PORT, SERVICE_SPEC, SLICE, SLICE_CONDITIONS, SLICE_ENDPOINT, SLICE_PORT, SUBSET, SUBSET_ADDRESS, fieldsNumbered } from "./schema/fields.js";
export { readableObject } from "./schema/readable.js";
export { type TokenPurpose, encodingOfBytes, readTokenRequest } from "./schema/token-request.js";
export { type Status, StatusError, failure, objectFailure } from "./status.js";

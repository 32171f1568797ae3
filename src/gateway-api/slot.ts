/** Both ends keep earlier exchanges of a connection in numbered slots, as the bases of later ones. */

/** The hub's bounds for one connection. With 127 slots, each number takes one byte. */
export const SLOTS = { count: 127, bytes: 1536 * 1024 };

/** One exchange, as both ends keep it. A body that may not be compressed is never kept. */
export interface Slot {
  authorization: string;
  requestHead: Buffer;
  requestBody: Buffer;
  answerHead: Buffer;
  answerBody: Buffer;
}

/** Slot 0. It is a part of the protocol, so a change to it needs a new version. */
export const FIRST_SLOT: Slot = {
  authorization: "",
  requestHead: Buffer.from(
    '{"mode":"caller","method":"POST","path":"/apis/authentication.k8s.io/v1/selfsubjectreviews","headers":{"accept":' +
      '"application/json","content-type":"/apis/authorization.k8s.io/v1/selfsubjectaccessreviews/apis/discovery.k8s.io/v1/endpointslices?limit=500&labelSelector=' +
      '","content-length":"","content-type":"application/json","user-agent":"kubelet/v1. (linux/amd64) kubernetes/"}}' +
      '{"mode":"node","method":"GET","path":"/api/v1/namespaces/default/configmaps?fieldSelector=metadata.name%3D' +
      '&watch=true&resourceVersion=&allowWatchBookmarks=true&timeoutSeconds=","headers":{"accept":"application/vnd.' +
      'kubernetes.protobuf,application/json","accept-encoding":"gzip","user-agent":"edgehub/"},"view":{"id":"","version":,"watch":',
  ),
  requestBody: Buffer.from('{"apiVersion":"authentication.k8s.io/v1","kind":"SelfSubjectReview"}'),
  answerHead: Buffer.from(
    '[200,{"audit-id":"","cache-control":"no-cache, private","content-type":"application/vnd.kubernetes.protobuf;stream=watch' +
      'application/json","x-kubernetes-pf-flowschema-uid":"","x-kubernetes-pf-prioritylevel-uid":"","content-length":"","date":" GMT"}]',
  ),
  answerBody: Buffer.from(
    '{"kind":"SelfSubjectReview","apiVersion":"authentication.k8s.io/v1","metadata":{"creationTimestamp":""},"status":' +
      '{"userInfo":{"username":"system:serviceaccount:","uid":"","groups":["system:serviceaccounts","system:serviceaccounts:' +
      '","system:authenticated"],"extra":{"authentication.kubernetes.io/credential-id":["JTI="],"authentication.kubernetes.io/' +
      'node-name":[""],"authentication.kubernetes.io/node-uid":[""],"authentication.kubernetes.io/pod-name":[""],"pod-uid":[""]}}}}',
  ),
};

export function slotBytes({ authorization, requestHead, requestBody, answerHead, answerBody }: Slot): number {
  return authorization.length + requestHead.length + requestBody.length + answerHead.length + answerBody.length;
}

/** Gives each part memory of its own, as a slice would keep a network buffer alive. */
export function toKeep(slot: Slot): Slot {
  const own = (bytes: Buffer): Buffer => {
    if (bytes.length === bytes.buffer.byteLength) return bytes;
    const copy = Buffer.allocUnsafeSlow(bytes.length);
    copy.set(bytes);
    return copy;
  };
  const [requestHead, requestBody] = [own(slot.requestHead), own(slot.requestBody)];
  const [answerHead, answerBody] = [own(slot.answerHead), own(slot.answerBody)];
  return { authorization: slot.authorization, requestHead, requestBody, answerHead, answerBody };
}

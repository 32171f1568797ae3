# What `edgehub controller --manage-pools` needs besides controller-rbac.yaml. Nodes get nothing from this file.
# The pools have a namespace of their own, so that the controller reads no other Secret.
apiVersion: v1
kind: Namespace
metadata:
  name: edge-hub-pools
  labels:
    # etcd uses the node's network.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: edge-hub-pools
  namespace: edge-hub-pools
rules:
  # Each pool's state, and its voters' certificates.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: edge-hub-pools
  namespace: edge-hub-pools
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: edge-hub-pools }
subjects:
  - { kind: ServiceAccount, name: edge-hub-controller, namespace: kube-system }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: edge-hub-pools
rules:
  # The hubs' certificates for their pools' etcd.
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests]
    verbs: [list, watch]
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests/approval, certificatesigningrequests/status]
    verbs: [patch]
  - apiGroups: [certificates.k8s.io]
    resources: [signers]
    resourceNames: [edgehub.io/pool]
    verbs: [approve, sign]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: edge-hub-pools
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edge-hub-pools }
subjects:
  - { kind: ServiceAccount, name: edge-hub-controller, namespace: kube-system }

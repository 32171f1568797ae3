{{/* A copy of deploy/bootstrap-rbac.yaml. A test checks that they are equal. */}}
{{- if .Values.hub.bootstrapRbac }}
# The RBAC for joining with a bootstrap token. A cluster that kubeadm made has it already.
# A token needs the extra group system:bootstrappers:kubeadm:default-node-token, which `kubeadm token create` gives.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: edge-hub:request-first-certificate
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:node-bootstrapper" }
subjects:
  - { apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:bootstrappers:kubeadm:default-node-token" }
---
# kube-controller-manager approves the certificate requests of subjects with this role or the next.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: edge-hub:approve-first-certificate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:certificates.k8s.io:certificatesigningrequests:nodeclient
subjects:
  - { apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:bootstrappers:kubeadm:default-node-token" }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: edge-hub:approve-renewals
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:certificates.k8s.io:certificatesigningrequests:selfnodeclient
subjects:
  - { apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes" }
---
# A joining node learns the CA from here, before it trusts the server with its token.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: edge-hub:read-cluster-info
  namespace: kube-public
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-info]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: edge-hub:read-cluster-info
  namespace: kube-public
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: "edge-hub:read-cluster-info" }
subjects:
  - { apiGroup: rbac.authorization.k8s.io, kind: User, name: "system:anonymous" }
{{- end }}

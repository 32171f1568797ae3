{{/* With the default values on a cluster before 1.36, a copy of deploy/gateway-rbac.yaml. A test checks that. */}}
{{- if (.Values.gateway).enabled }}
{{- $isListed := eq (include "edge-hub.impersonation" .) "list" }}
# The permissions of `edgehub gateway`, and those that the controller needs for it. See docs/guide/security.md.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: edge-hub-gateway
  namespace: {{ quote .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: edge-hub-gateway
rules:
  {{- if $isListed }}
  # A group is of no use without a user, and the users are in edge-hub-gateway-nodes.
  - apiGroups: [""]
    resources: [groups]
    resourceNames: {{ prepend .Values.gateway.nodeGroups "system:nodes" | uniq | toJson }}
    verbs: [impersonate]
  {{- else }}
  # It may act as any node, and as nobody else.
  - apiGroups: [authentication.k8s.io]
    resources: [nodes]
    verbs: ["impersonate:arbitrary-node"]
  # As a node it may send any request, which the node's own rights then decide.
  - apiGroups: ["*"]
    resources: ["*"]
    verbs:
      {{- range list "get" "list" "watch" "create" "update" "patch" "delete" "deletecollection" }}
      - "impersonate-on:arbitrary-node:{{ . }}"
      {{- end }}
  - nonResourceURLs: ["*"]
    verbs:
      {{- range list "get" "head" "options" "post" "put" "patch" "delete" }}
      - "impersonate-on:arbitrary-node:{{ . }}"
      {{- end }}
  {{- end }}
  {{- if .Values.gateway.egress.enabled }}
  # The egress socket finds a node by its host name.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  {{- end }}
  {{- if not .Values.gateway.tlsSecret }}
  # For its own serving certificate.
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests]
    verbs: [create, list, watch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: edge-hub-gateway
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edge-hub-gateway }
subjects:
  - { kind: ServiceAccount, name: edge-hub-gateway, namespace: {{ quote .Release.Namespace }} }
{{- if or $isListed (not .Values.gateway.tlsSecret) }}
{{- if not .Values.controller.enabled }}
{{- fail "the gateway needs controller.enabled, unless it has gateway.tlsSecret and constrained impersonation" }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: edge-hub-controller-gateway
rules:
  {{- if $isListed }}
  # It grants a right that it lacks itself, which takes `escalate`. The policy edge-hub-gateway-nodes limits that.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [edge-hub-gateway-nodes]
    verbs: [list, watch, patch, escalate]
  {{- end }}
  {{- if not .Values.gateway.tlsSecret }}
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests]
    verbs: [list, watch]
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests/approval]
    verbs: [patch]
  - apiGroups: [certificates.k8s.io]
    resources: [signers]
    resourceNames: [kubernetes.io/kubelet-serving]
    verbs: [approve]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: edge-hub-controller-gateway
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edge-hub-controller-gateway }
subjects:
  - { kind: ServiceAccount, name: edge-hub-controller, namespace: {{ quote .Release.Namespace }} }
{{- end }}
{{- if $isListed }}
---
# The controller writes its one rule. It has none here, so that applying this again keeps the list.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: edge-hub-gateway-nodes
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: edge-hub-gateway-nodes
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edge-hub-gateway-nodes }
subjects:
  - { kind: ServiceAccount, name: edge-hub-gateway, namespace: {{ quote .Release.Namespace }} }
{{- if .Values.gateway.admissionPolicy }}
---
# It needs Kubernetes 1.30. Without it, the controller could write any right into the list.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: edge-hub-gateway-nodes
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [rbac.authorization.k8s.io]
        apiVersions: ["*"]
        resources: [clusterroles]
        resourceNames: [edge-hub-gateway-nodes]
        operations: [CREATE, UPDATE]
  validations:
    - message: the list may only allow impersonating nodes by name, and a rule without names would allow every user
      expression: >-
        !has(object.rules) || object.rules == null || object.rules.all(rule,
        rule.verbs == ['impersonate'] && rule.?apiGroups.orValue([]) == [''] &&
        rule.?resources.orValue([]) == ['users'] && size(rule.?resourceNames.orValue([])) > 0 &&
        rule.resourceNames.all(name, name.startsWith('system:node:')))
    - message: the list may not take in the rules of other roles
      expression: "!has(object.aggregationRule)"
    - message: the controller may not label the list, as another role could then take in its rules
      expression: >-
        request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:edge-hub-controller' ||
        object.metadata.?labels.orValue({}) == oldObject.metadata.?labels.orValue({})
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: edge-hub-gateway-nodes
spec:
  policyName: edge-hub-gateway-nodes
  validationActions: [Deny]
{{- end }}
{{- end }}
{{- end }}

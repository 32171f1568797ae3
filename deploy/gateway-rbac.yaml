# The permissions of `edgehub gateway`, and those that the controller needs for it. See docs/guide/security.md.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: edge-hub-gateway
  namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: edge-hub-gateway
rules:
  # A group is of no use without a user, and the users are in edge-hub-gateway-nodes.
  - apiGroups: [""]
    resources: [groups]
    resourceNames: ["system:nodes"]
    verbs: [impersonate]
  # For its own serving certificate.
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests]
    verbs: [create, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: edge-hub-controller-gateway
rules:
  # It grants a right that it lacks itself, which takes `escalate`. The policy edge-hub-gateway-nodes limits that.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [edge-hub-gateway-nodes]
    verbs: [list, watch, patch, escalate]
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
  name: edge-hub-gateway
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edge-hub-gateway }
subjects:
  - { kind: ServiceAccount, name: edge-hub-gateway, namespace: "kube-system" }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: edge-hub-controller-gateway
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edge-hub-controller-gateway }
subjects:
  - { kind: ServiceAccount, name: edge-hub-controller, namespace: "kube-system" }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: edge-hub-gateway-nodes
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edge-hub-gateway-nodes }
subjects:
  - { kind: ServiceAccount, name: edge-hub-gateway, namespace: "kube-system" }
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
        request.userInfo.username != 'system:serviceaccount:kube-system:edge-hub-controller' ||
        object.metadata.?labels.orValue({}) == oldObject.metadata.?labels.orValue({})
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: edge-hub-gateway-nodes
spec:
  policyName: edge-hub-gateway-nodes
  validationActions: [Deny]

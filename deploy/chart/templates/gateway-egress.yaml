{{- with .Values.gateway }}
{{- if and (.egress).enabled (not .enabled) }}
{{- fail "gateway.egress needs gateway.enabled" }}
{{- end }}
{{- if (.egress).enabled }}
# Each API server needs the socket on its own machine. These replicas take hubs too.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: edge-hub-gateway-egress
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "edge-hub.labels" $ | nindent 4 }}
spec:
  minReadySeconds: 30
  # Webhooks are called through the socket, so the old pod must live until the new one is admitted.
  updateStrategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: { app.kubernetes.io/name: edge-hub-gateway, app.kubernetes.io/component: egress }
  template:
    metadata:
      labels: { app.kubernetes.io/name: edge-hub-gateway, app.kubernetes.io/component: egress }
    spec:
      tolerations: [{ operator: Exists }]
      {{- with .egress.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- else }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - { key: node-role.kubernetes.io/control-plane, operator: Exists }
      {{- end }}
      {{- include "edge-hub.gatewayPod" (dict "root" $ "hasSocket" true) | nindent 6 }}
---
# Its name has the address of every replica, so that the socket's finds the one that a hub is connected to.
apiVersion: v1
kind: Service
metadata:
  name: edge-hub-gateway-peers
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "edge-hub.labels" $ | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app.kubernetes.io/name: edge-hub-gateway }
  ports:
    - { name: peers, port: 10276, targetPort: peers }
{{- if not .egress.existingSecret }}
---
# The replicas prove themselves to each other with this key. An upgrade keeps it.
apiVersion: v1
kind: Secret
metadata:
  name: edge-hub-gateway-peers
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "edge-hub.labels" $ | nindent 4 }}
data:
  key: {{ ((lookup "v1" "Secret" $.Release.Namespace "edge-hub-gateway-peers").data).key | default (randAlphaNum 48 | b64enc) | quote }}
{{- end }}
{{- end }}
{{- end }}

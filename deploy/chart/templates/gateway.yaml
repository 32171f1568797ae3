{{- with .Values.gateway }}
{{- if .enabled }}
{{- include "edge-hub.checkGateway" $ }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: edge-hub-gateway
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "edge-hub.labels" $ | nindent 4 }}
spec:
  replicas: {{ .replicas }}
  # The hubs of a replica that stops connect again, and should have done so before the next one stops.
  minReadySeconds: 30
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: { app.kubernetes.io/name: edge-hub-gateway, app.kubernetes.io/component: hubs }
  template:
    metadata:
      labels: { app.kubernetes.io/name: edge-hub-gateway, app.kubernetes.io/component: hubs }
    spec:
      tolerations: {{ toJson .tolerations }}
      nodeSelector: {{ toJson .nodeSelector }}
      affinity:
        {{- if not .nodeSelector }}
        {{- include "edge-hub.cloudNodes" $ | nindent 8 }}
        {{- end }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: { app.kubernetes.io/name: edge-hub-gateway }
      {{- include "edge-hub.gatewayPod" (dict "root" $) | nindent 6 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: edge-hub-gateway
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "edge-hub.labels" $ | nindent 4 }}
spec:
  maxUnavailable: {{ toJson .maxUnavailable }}
  # A replica that is not ready serves nobody, and must not hold up a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/name: edge-hub-gateway, app.kubernetes.io/component: hubs }
---
apiVersion: v1
kind: Service
metadata:
  name: edge-hub-gateway
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "edge-hub.labels" $ | nindent 4 }}
  annotations: {{ toJson .service.annotations }}
spec:
  type: {{ .service.type }}
  selector: { app.kubernetes.io/name: edge-hub-gateway }
  ports:
    - name: hubs
      port: {{ .service.port }}
      targetPort: hubs
      {{- with .service.nodePort }}
      nodePort: {{ . }}
      {{- end }}
{{- end }}
{{- end }}

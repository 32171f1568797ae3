{{- with .Values.collector }}
{{- if .enabled }}
# There is one replica, because the store has one writer. Hubs reconnect after a restart, and keep proxying meanwhile.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: edge-hub-collector
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "edge-hub.labels" $ | nindent 4 }}
spec:
  replicas: 1
  serviceName: edge-hub-collector
  selector:
    matchLabels: { app.kubernetes.io/name: edge-hub-collector }
  template:
    metadata:
      labels: { app.kubernetes.io/name: edge-hub-collector }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      tolerations: {{ toJson .tolerations }}
      nodeSelector: {{ toJson .nodeSelector }}
      {{- if not .nodeSelector }}
      affinity:
        {{- include "edge-hub.cloudNodes" $ | nindent 8 }}
      {{- end }}
      {{- include "edge-hub.podSecurity" $ | nindent 6 }}
      containers:
        - name: collector
          {{- include "edge-hub.image" $ | nindent 10 }}
          command: [edgehub]
          args:
            - collector
            - --root-dir=/data
            - --tls-cert-file=/tls/tls.crt
            - --tls-private-key-file=/tls/tls.key
            - --client-ca-file=/client-ca/ca.crt
            {{- if .tokenSecret }}
            - --http-bind-address=0.0.0.0
            - --reader-token-file=/tokens/tokens
            {{- end }}
            {{- range .extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - { name: grpc, containerPort: 10272 }
            - { name: http, containerPort: 10273 }
          readinessProbe:
            tcpSocket: { port: grpc }
            periodSeconds: 5
          resources: {{ toJson .resources }}
          {{- include "edge-hub.containerSecurity" $ | nindent 10 }}
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: tls, mountPath: /tls, readOnly: true }
            - { name: client-ca, mountPath: /client-ca, readOnly: true }
            {{- if .tokenSecret }}
            - { name: tokens, mountPath: /tokens, readOnly: true }
            {{- end }}
      volumes:
        - { name: tls, secret: { secretName: {{ quote .tlsSecret }} } }
        - { name: client-ca, configMap: { name: {{ quote .clientCaConfigMap }} } }
        {{- if .tokenSecret }}
        - { name: tokens, secret: { secretName: {{ quote .tokenSecret }} } }
        {{- end }}
        {{- if not .storage.enabled }}
        - { name: data, emptyDir: {} }
        {{- end }}
  {{- if .storage.enabled }}
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: { storage: {{ quote .storage.size }} }
  {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: edge-hub-collector
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "edge-hub.labels" $ | nindent 4 }}
  annotations: {{ toJson .service.annotations }}
spec:
  type: {{ .service.type }}
  selector: { app.kubernetes.io/name: edge-hub-collector }
  ports:
    - name: grpc
      port: 10272
      targetPort: grpc
      {{- with .service.nodePort }}
      nodePort: {{ . }}
      {{- end }}
{{- if .tokenSecret }}
---
# This is separate from the hubs' Service, so that exposing that one to the edge does not expose the page.
apiVersion: v1
kind: Service
metadata:
  name: edge-hub-fleet
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "edge-hub.labels" $ | nindent 4 }}
spec:
  selector: { app.kubernetes.io/name: edge-hub-collector }
  ports:
    - { name: https, port: 443, targetPort: http }
{{- end }}
{{- end }}
{{- end }}

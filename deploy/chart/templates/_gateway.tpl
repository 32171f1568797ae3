{{/* With --reuse-values, an upgrade from a chart without a gateway has none of its defaults. */}}
{{- define "edge-hub.checkGateway" -}}
{{- if not (and .Values.gateway.clientCaConfigMap .Values.gateway.impersonation .Values.gateway.egress .Values.gateway.service) -}}
{{- fail "the gateway's default values are missing; upgrade with --reset-then-reuse-values" -}}
{{- end -}}
{{- end }}

{{/* `constrained` or `list`. Constrained impersonation is on by default from Kubernetes 1.36. */}}
{{- define "edge-hub.impersonation" -}}
{{- include "edge-hub.checkGateway" . -}}
{{- if ne .Values.gateway.impersonation "auto" -}}
{{ .Values.gateway.impersonation }}
{{- else if and (semverCompare ">=1.36-0" .Capabilities.KubeVersion.Version) (not .Values.gateway.nodeGroups) (not .Values.gateway.nodes) -}}
constrained
{{- else -}}
list
{{- end -}}
{{- end }}

{{/* A gateway's pod, without its placement. It takes `root`, and `hasSocket` for one beside an API server. */}}
{{- define "edge-hub.gatewayPod" -}}
{{- $root := .root }}
{{- $gateway := $root.Values.gateway -}}
serviceAccountName: edge-hub-gateway
priorityClassName: system-cluster-critical
enableServiceLinks: false
{{ include "edge-hub.podSecurity" $root }}
{{- if .hasSocket }}
initContainers:
  # Kubelet makes the host's folder for root, and fsGroup does not apply to it.
  - name: own-folder
    {{- include "edge-hub.image" $root | nindent 4 }}
    command: [chown, "65532:65532", /egress]
    securityContext:
      runAsNonRoot: false
      runAsUser: 0
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: { drop: [ALL], add: [CHOWN] }
    volumeMounts:
      - { name: egress, mountPath: /egress }
{{- end }}
containers:
  - name: gateway
    {{- include "edge-hub.image" $root | nindent 4 }}
    command: [edgehub]
    args:
      - gateway
      - --serve-bind-address=0.0.0.0
      - --client-ca-file=/client-ca/ca.crt
      {{- if $gateway.tlsSecret }}
      - --tls-cert-file=/tls/tls.crt
      - --tls-private-key-file=/tls/tls.key
      {{- else }}
      - --cert-dir=/tls
      {{- end }}
      {{- if $root.Values.collector.enabled }}
      - --collector-addr=edge-hub-collector.{{ $root.Release.Namespace }}.svc:10272
      {{- end }}
      {{- if $gateway.egress.enabled }}
      - --egress-peer-key-file=/peer-key/key
      {{- end }}
      {{- if .hasSocket }}
      - --egress-socket=/egress/egress.sock
      - --egress-peers=edge-hub-gateway-peers.{{ $root.Release.Namespace }}.svc:10276
      {{- end }}
      {{- range $gateway.extraArgs }}
      - {{ quote . }}
      {{- end }}
    ports:
      - { name: hubs, containerPort: 10274 }
      - { name: metrics, containerPort: 10275 }
      {{- if $gateway.egress.enabled }}
      - { name: peers, containerPort: 10276 }
      {{- end }}
    # A replica to which every hub connects at once is slow, and must not be restarted or taken out for that.
    livenessProbe:
      httpGet: { path: /healthz, port: metrics }
      timeoutSeconds: 10
      failureThreshold: 6
    readinessProbe:
      httpGet: { path: /readyz, port: metrics }
      periodSeconds: 5
      timeoutSeconds: 10
    resources: {{ toJson $gateway.resources }}
    {{- include "edge-hub.containerSecurity" $root | nindent 4 }}
    volumeMounts:
      - { name: tls, mountPath: /tls }
      - { name: client-ca, mountPath: /client-ca, readOnly: true }
      {{- if $gateway.egress.enabled }}
      - { name: peer-key, mountPath: /peer-key, readOnly: true }
      {{- end }}
      {{- if .hasSocket }}
      - { name: egress, mountPath: /egress }
      {{- end }}
volumes:
  {{- if $gateway.tlsSecret }}
  - { name: tls, secret: { secretName: {{ quote $gateway.tlsSecret }} } }
  {{- else }}
  - { name: tls, emptyDir: { medium: Memory, sizeLimit: 1Mi } }
  {{- end }}
  - { name: client-ca, configMap: { name: {{ quote $gateway.clientCaConfigMap }} } }
  {{- if $gateway.egress.enabled }}
  - { name: peer-key, secret: { secretName: {{ $gateway.egress.existingSecret | default "edge-hub-gateway-peers" | quote }} } }
  {{- end }}
  {{- if .hasSocket }}
  - { name: egress, hostPath: { path: {{ quote $gateway.egress.hostPath }}, type: DirectoryOrCreate } }
  {{- end }}
{{- end }}

# Apply controller-rbac.yaml first, and set the image to one of yours that has `edgehub` on its PATH.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: edge-hub-controller
  namespace: kube-system
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: edge-hub-controller }
  template:
    metadata:
      labels: { app.kubernetes.io/name: edge-hub-controller }
    spec:
      serviceAccountName: edge-hub-controller
      priorityClassName: system-cluster-critical
      tolerations:
        - { key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule }
      affinity:
        nodeAffinity:
          # Anyone who controls the node can take this pod's token, so it must not run on an edge node.
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - { key: node-role.kubernetes.io/control-plane, operator: Exists }
              - matchExpressions:
                  - { key: openyurt.io/is-edge-worker, operator: In, values: ["false"] }
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: { app.kubernetes.io/name: edge-hub-controller }
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: controller
          image: edge-hub:0.1.0
          command: [edgehub]
          args: [controller, --bind-address=0.0.0.0, --serve-port=10271]
          ports:
            - { name: metrics, containerPort: 10271 }
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 10
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
          resources:
            requests: { cpu: 50m, memory: 128Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }

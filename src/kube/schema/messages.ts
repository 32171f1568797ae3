// Made by scripts/protobuf-schema.ts from the API of Kubernetes 1.34.3 (Apache-2.0). Do not edit.

/** By `apiVersion` and `kind`. */
export const KINDS: Record<string, string> = {
  "v1 ConfigMap": "core.ConfigMap",
  "v1 Endpoints": "core.Endpoints",
  "v1 Event": "core.Event",
  "v1 Namespace": "core.Namespace",
  "v1 Node": "core.Node",
  "v1 PersistentVolume": "core.PersistentVolume",
  "v1 PersistentVolumeClaim": "core.PersistentVolumeClaim",
  "v1 Pod": "core.Pod",
  "v1 Secret": "core.Secret",
  "v1 Service": "core.Service",
  "v1 ServiceAccount": "core.ServiceAccount",
  "apps/v1 DaemonSet": "apps.DaemonSet",
  "apps/v1 Deployment": "apps.Deployment",
  "apps/v1 ReplicaSet": "apps.ReplicaSet",
  "apps/v1 StatefulSet": "apps.StatefulSet",
  "authentication.k8s.io/v1 TokenRequest": "authentication.TokenRequest",
  "coordination.k8s.io/v1 Lease": "coordination.Lease",
  "discovery.k8s.io/v1 EndpointSlice": "discovery.EndpointSlice",
  "networking.k8s.io/v1 Ingress": "networking.Ingress",
  "networking.k8s.io/v1 NetworkPolicy": "networking.NetworkPolicy",
  "networking.k8s.io/v1 ServiceCIDR": "networking.ServiceCIDR",
  "node.k8s.io/v1 RuntimeClass": "node.RuntimeClass",
  "storage.k8s.io/v1 CSIDriver": "storage.CSIDriver",
  "storage.k8s.io/v1 CSINode": "storage.CSINode",
  "storage.k8s.io/v1 VolumeAttachment": "storage.VolumeAttachment",
};

/** Each message's fields, as NUMBER:NAME:SHAPE:TYPE, and `:kept` if JSON has the field even when it is empty. */
export const MESSAGES: Record<string, string> = {
  "apps.DaemonSet":
    "1:metadata:always:meta.ObjectMeta:kept 2:spec:always:apps.DaemonSetSpec:kept 3:status:always:apps.DaemonSetStatus:kept",
  "apps.DaemonSetCondition":
    "1:type:always:string:kept 2:status:always:string:kept 3:lastTransitionTime:always:Time:kept 4:reason:always:string 5:message:always:string",
  "apps.DaemonSetSpec":
    "1:selector:optional:meta.LabelSelector:kept 2:template:always:core.PodTemplateSpec:kept 3:updateStrategy:always:apps.DaemonSetUpdateStrategy:kept 4:minReadySeconds:always:int 6:revisionHistoryLimit:optional:int",
  "apps.DaemonSetStatus":
    "1:currentNumberScheduled:always:int:kept 2:numberMisscheduled:always:int:kept 3:desiredNumberScheduled:always:int:kept 4:numberReady:always:int:kept 5:observedGeneration:always:int 6:updatedNumberScheduled:always:int 7:numberAvailable:always:int 8:numberUnavailable:always:int 9:collisionCount:optional:int 10:conditions:list:apps.DaemonSetCondition",
  "apps.DaemonSetUpdateStrategy": "1:type:always:string 2:rollingUpdate:optional:apps.RollingUpdateDaemonSet",
  "apps.Deployment":
    "1:metadata:always:meta.ObjectMeta:kept 2:spec:always:apps.DeploymentSpec:kept 3:status:always:apps.DeploymentStatus:kept",
  "apps.DeploymentCondition":
    "1:type:always:string:kept 2:status:always:string:kept 6:lastUpdateTime:always:Time:kept 7:lastTransitionTime:always:Time:kept 4:reason:always:string 5:message:always:string",
  "apps.DeploymentSpec":
    "1:replicas:optional:int 2:selector:optional:meta.LabelSelector:kept 3:template:always:core.PodTemplateSpec:kept 4:strategy:always:apps.DeploymentStrategy:kept 5:minReadySeconds:always:int 6:revisionHistoryLimit:optional:int 7:paused:always:bool 9:progressDeadlineSeconds:optional:int",
  "apps.DeploymentStatus":
    "1:observedGeneration:always:int 2:replicas:always:int 3:updatedReplicas:always:int 7:readyReplicas:always:int 4:availableReplicas:always:int 5:unavailableReplicas:always:int 9:terminatingReplicas:optional:int 6:conditions:list:apps.DeploymentCondition 8:collisionCount:optional:int",
  "apps.DeploymentStrategy": "1:type:always:string 2:rollingUpdate:optional:apps.RollingUpdateDeployment",
  "apps.ReplicaSet":
    "1:metadata:always:meta.ObjectMeta:kept 2:spec:always:apps.ReplicaSetSpec:kept 3:status:always:apps.ReplicaSetStatus:kept",
  "apps.ReplicaSetCondition":
    "1:type:always:string:kept 2:status:always:string:kept 3:lastTransitionTime:always:Time:kept 4:reason:always:string 5:message:always:string",
  "apps.ReplicaSetSpec":
    "1:replicas:optional:int 4:minReadySeconds:always:int 2:selector:optional:meta.LabelSelector:kept 3:template:always:core.PodTemplateSpec:kept",
  "apps.ReplicaSetStatus":
    "1:replicas:always:int:kept 2:fullyLabeledReplicas:always:int 4:readyReplicas:always:int 5:availableReplicas:always:int 7:terminatingReplicas:optional:int 3:observedGeneration:always:int 6:conditions:list:apps.ReplicaSetCondition",
  "apps.RollingUpdateDaemonSet": "1:maxUnavailable:optional:IntOrString 2:maxSurge:optional:IntOrString",
  "apps.RollingUpdateDeployment": "1:maxUnavailable:optional:IntOrString 2:maxSurge:optional:IntOrString",
  "apps.RollingUpdateStatefulSetStrategy": "1:partition:optional:int 2:maxUnavailable:optional:IntOrString",
  "apps.StatefulSet":
    "1:metadata:always:meta.ObjectMeta:kept 2:spec:always:apps.StatefulSetSpec:kept 3:status:always:apps.StatefulSetStatus:kept",
  "apps.StatefulSetCondition":
    "1:type:always:string:kept 2:status:always:string:kept 3:lastTransitionTime:always:Time:kept 4:reason:always:string 5:message:always:string",
  "apps.StatefulSetOrdinals": "1:start:always:int:kept",
  "apps.StatefulSetPersistentVolumeClaimRetentionPolicy": "1:whenDeleted:always:string 2:whenScaled:always:string",
  "apps.StatefulSetSpec":
    "1:replicas:optional:int 2:selector:optional:meta.LabelSelector:kept 3:template:always:core.PodTemplateSpec:kept 4:volumeClaimTemplates:list:core.PersistentVolumeClaim 5:serviceName:always:string:kept 6:podManagementPolicy:always:string 7:updateStrategy:always:apps.StatefulSetUpdateStrategy:kept 8:revisionHistoryLimit:optional:int 9:minReadySeconds:always:int 10:persistentVolumeClaimRetentionPolicy:optional:apps.StatefulSetPersistentVolumeClaimRetentionPolicy 11:ordinals:optional:apps.StatefulSetOrdinals",
  "apps.StatefulSetStatus":
    "1:observedGeneration:always:int 2:replicas:always:int:kept 3:readyReplicas:always:int 4:currentReplicas:always:int 5:updatedReplicas:always:int 6:currentRevision:always:string 7:updateRevision:always:string 9:collisionCount:optional:int 10:conditions:list:apps.StatefulSetCondition 11:availableReplicas:always:int:kept",
  "apps.StatefulSetUpdateStrategy":
    "1:type:always:string 2:rollingUpdate:optional:apps.RollingUpdateStatefulSetStrategy",
  "authentication.BoundObjectReference":
    "1:kind:always:string 2:apiVersion:always:string 3:name:always:string 4:uID:always:string",
  "authentication.TokenRequest":
    "1:metadata:always:meta.ObjectMeta:kept 2:spec:always:authentication.TokenRequestSpec:kept 3:status:always:authentication.TokenRequestStatus:kept",
  "authentication.TokenRequestSpec":
    "1:audiences:list:string:kept 4:expirationSeconds:optional:int:kept 3:boundObjectRef:optional:authentication.BoundObjectReference:kept",
  "authentication.TokenRequestStatus": "1:token:always:string:kept 2:expirationTimestamp:always:Time:kept",
  "coordination.Lease": "1:metadata:always:meta.ObjectMeta:kept 2:spec:always:coordination.LeaseSpec:kept",
  "coordination.LeaseSpec":
    "1:holderIdentity:optional:string 2:leaseDurationSeconds:optional:int 3:acquireTime:optional:MicroTime 4:renewTime:optional:MicroTime 5:leaseTransitions:optional:int 6:strategy:optional:string 7:preferredHolder:optional:string",
  "core.AWSElasticBlockStoreVolumeSource":
    "1:volumeID:always:string:kept 2:fsType:always:string 3:partition:always:int 4:readOnly:always:bool",
  "core.Affinity":
    "1:nodeAffinity:optional:core.NodeAffinity 2:podAffinity:optional:core.PodAffinity 3:podAntiAffinity:optional:core.PodAntiAffinity",
  "core.AppArmorProfile": "1:type:always:string:kept 2:localhostProfile:optional:string",
  "core.AttachedVolume": "1:name:always:string:kept 2:devicePath:always:string:kept",
  "core.AzureDiskVolumeSource":
    "1:diskName:always:string:kept 2:diskURI:always:string:kept 3:cachingMode:optional:string 4:fsType:optional:string 5:readOnly:optional:bool 6:kind:optional:string",
  "core.AzureFilePersistentVolumeSource":
    "1:secretName:always:string:kept 2:shareName:always:string:kept 3:readOnly:always:bool 4:secretNamespace:optional:string:kept",
  "core.AzureFileVolumeSource": "1:secretName:always:string:kept 2:shareName:always:string:kept 3:readOnly:always:bool",
  "core.CSIPersistentVolumeSource":
    "1:driver:always:string:kept 2:volumeHandle:always:string:kept 3:readOnly:always:bool 4:fsType:always:string 5:volumeAttributes:map:string 6:controllerPublishSecretRef:optional:core.SecretReference 7:nodeStageSecretRef:optional:core.SecretReference 8:nodePublishSecretRef:optional:core.SecretReference 9:controllerExpandSecretRef:optional:core.SecretReference 10:nodeExpandSecretRef:optional:core.SecretReference",
  "core.CSIVolumeSource":
    "1:driver:always:string:kept 2:readOnly:optional:bool 3:fsType:optional:string 4:volumeAttributes:map:string 5:nodePublishSecretRef:optional:core.LocalObjectReference",
  "core.Capabilities": "1:add:list:string 2:drop:list:string",
  "core.CephFSPersistentVolumeSource":
    "1:monitors:list:string:kept 2:path:always:string 3:user:always:string 4:secretFile:always:string 5:secretRef:optional:core.SecretReference 6:readOnly:always:bool",
  "core.CephFSVolumeSource":
    "1:monitors:list:string:kept 2:path:always:string 3:user:always:string 4:secretFile:always:string 5:secretRef:optional:core.LocalObjectReference 6:readOnly:always:bool",
  "core.CinderPersistentVolumeSource":
    "1:volumeID:always:string:kept 2:fsType:always:string 3:readOnly:always:bool 4:secretRef:optional:core.SecretReference",
  "core.CinderVolumeSource":
    "1:volumeID:always:string:kept 2:fsType:always:string 3:readOnly:always:bool 4:secretRef:optional:core.LocalObjectReference",
  "core.ClientIPConfig": "1:timeoutSeconds:optional:int",
  "core.ClusterTrustBundleProjection":
    "1:name:optional:string 2:signerName:optional:string 3:labelSelector:optional:meta.LabelSelector 5:optional:optional:bool 4:path:always:string:kept",
  "core.ConfigMap":
    "1:metadata:always:meta.ObjectMeta:kept 4:immutable:optional:bool 2:data:map:string 3:binaryData:map:bytes",
  "core.ConfigMapEnvSource": "1:localObjectReference:inline:core.LocalObjectReference 2:optional:optional:bool",
  "core.ConfigMapKeySelector":
    "1:localObjectReference:inline:core.LocalObjectReference 2:key:always:string:kept 3:optional:optional:bool",
  "core.ConfigMapNodeConfigSource":
    "1:namespace:always:string:kept 2:name:always:string:kept 3:uid:always:string 4:resourceVersion:always:string 5:kubeletConfigKey:always:string:kept",
  "core.ConfigMapProjection":
    "1:localObjectReference:inline:core.LocalObjectReference 2:items:list:core.KeyToPath 4:optional:optional:bool",
  "core.ConfigMapVolumeSource":
    "1:localObjectReference:inline:core.LocalObjectReference 2:items:list:core.KeyToPath 3:defaultMode:optional:int 4:optional:optional:bool",
  "core.Container":
    "1:name:always:string:kept 2:image:always:string 3:command:list:string 4:args:list:string 5:workingDir:always:string 6:ports:list:core.ContainerPort 19:envFrom:list:core.EnvFromSource 7:env:list:core.EnvVar 8:resources:always:core.ResourceRequirements:kept 23:resizePolicy:list:core.ContainerResizePolicy 24:restartPolicy:optional:string 25:restartPolicyRules:list:core.ContainerRestartRule 9:volumeMounts:list:core.VolumeMount 21:volumeDevices:list:core.VolumeDevice 10:livenessProbe:optional:core.Probe 11:readinessProbe:optional:core.Probe 22:startupProbe:optional:core.Probe 12:lifecycle:optional:core.Lifecycle 13:terminationMessagePath:always:string 20:terminationMessagePolicy:always:string 14:imagePullPolicy:always:string 15:securityContext:optional:core.SecurityContext 16:stdin:always:bool 17:stdinOnce:always:bool 18:tty:always:bool",
  "core.ContainerExtendedResourceRequest":
    "1:containerName:always:string:kept 2:resourceName:always:string:kept 3:requestName:always:string:kept",
  "core.ContainerImage": "1:names:list:string:kept 2:sizeBytes:always:int",
  "core.ContainerPort":
    "1:name:always:string 2:hostPort:always:int 3:containerPort:always:int:kept 4:protocol:always:string 5:hostIP:always:string",
  "core.ContainerResizePolicy": "1:resourceName:always:string:kept 2:restartPolicy:always:string:kept",
  "core.ContainerRestartRule": "1:action:always:string 2:exitCodes:optional:core.ContainerRestartRuleOnExitCodes",
  "core.ContainerRestartRuleOnExitCodes": "1:operator:always:string 2:values:list:int",
  "core.ContainerState":
    "1:waiting:optional:core.ContainerStateWaiting 2:running:optional:core.ContainerStateRunning 3:terminated:optional:core.ContainerStateTerminated",
  "core.ContainerStateRunning": "1:startedAt:always:Time:kept",
  "core.ContainerStateTerminated":
    "1:exitCode:always:int:kept 2:signal:always:int 3:reason:always:string 4:message:always:string 5:startedAt:always:Time:kept 6:finishedAt:always:Time:kept 7:containerID:always:string",
  "core.ContainerStateWaiting": "1:reason:always:string 2:message:always:string",
  "core.ContainerStatus":
    "1:name:always:string:kept 2:state:always:core.ContainerState:kept 3:lastState:always:core.ContainerState:kept 4:ready:always:bool:kept 5:restartCount:always:int:kept 6:image:always:string:kept 7:imageID:always:string:kept 8:containerID:always:string 9:started:optional:bool 10:allocatedResources:map:Quantity 11:resources:optional:core.ResourceRequirements 12:volumeMounts:list:core.VolumeMountStatus 13:user:optional:core.ContainerUser 14:allocatedResourcesStatus:list:core.ResourceStatus 15:stopSignal:optional:string",
  "core.ContainerUser": "1:linux:optional:core.LinuxContainerUser",
  "core.DaemonEndpoint": "1:Port:always:int:kept",
  "core.DownwardAPIProjection": "1:items:list:core.DownwardAPIVolumeFile",
  "core.DownwardAPIVolumeFile":
    "1:path:always:string:kept 2:fieldRef:optional:core.ObjectFieldSelector 3:resourceFieldRef:optional:core.ResourceFieldSelector 4:mode:optional:int",
  "core.DownwardAPIVolumeSource": "1:items:list:core.DownwardAPIVolumeFile 2:defaultMode:optional:int",
  "core.EmptyDirVolumeSource": "1:medium:always:string 2:sizeLimit:optional:Quantity",
  "core.EndpointAddress":
    "1:ip:always:string:kept 3:hostname:always:string 4:nodeName:optional:string 2:targetRef:optional:core.ObjectReference",
  "core.EndpointPort":
    "1:name:always:string 2:port:always:int:kept 3:protocol:always:string 4:appProtocol:optional:string",
  "core.EndpointSubset":
    "1:addresses:list:core.EndpointAddress 2:notReadyAddresses:list:core.EndpointAddress 3:ports:list:core.EndpointPort",
  "core.Endpoints": "1:metadata:always:meta.ObjectMeta:kept 2:subsets:list:core.EndpointSubset",
  "core.EnvFromSource":
    "1:prefix:always:string 2:configMapRef:optional:core.ConfigMapEnvSource 3:secretRef:optional:core.SecretEnvSource",
  "core.EnvVar": "1:name:always:string:kept 2:value:always:string 3:valueFrom:optional:core.EnvVarSource",
  "core.EnvVarSource":
    "1:fieldRef:optional:core.ObjectFieldSelector 2:resourceFieldRef:optional:core.ResourceFieldSelector 3:configMapKeyRef:optional:core.ConfigMapKeySelector 4:secretKeyRef:optional:core.SecretKeySelector 5:fileKeyRef:optional:core.FileKeySelector",
  "core.EphemeralContainer":
    "1:ephemeralContainerCommon:inline:core.EphemeralContainerCommon 2:targetContainerName:always:string",
  "core.EphemeralContainerCommon":
    "1:name:always:string:kept 2:image:always:string 3:command:list:string 4:args:list:string 5:workingDir:always:string 6:ports:list:core.ContainerPort 19:envFrom:list:core.EnvFromSource 7:env:list:core.EnvVar 8:resources:always:core.ResourceRequirements:kept 23:resizePolicy:list:core.ContainerResizePolicy 24:restartPolicy:optional:string 25:restartPolicyRules:list:core.ContainerRestartRule 9:volumeMounts:list:core.VolumeMount 21:volumeDevices:list:core.VolumeDevice 10:livenessProbe:optional:core.Probe 11:readinessProbe:optional:core.Probe 22:startupProbe:optional:core.Probe 12:lifecycle:optional:core.Lifecycle 13:terminationMessagePath:always:string 20:terminationMessagePolicy:always:string 14:imagePullPolicy:always:string 15:securityContext:optional:core.SecurityContext 16:stdin:always:bool 17:stdinOnce:always:bool 18:tty:always:bool",
  "core.EphemeralVolumeSource": "1:volumeClaimTemplate:optional:core.PersistentVolumeClaimTemplate",
  "core.Event":
    "1:metadata:always:meta.ObjectMeta:kept 2:involvedObject:always:core.ObjectReference:kept 3:reason:always:string 4:message:always:string 5:source:always:core.EventSource:kept 6:firstTimestamp:always:Time:kept 7:lastTimestamp:always:Time:kept 8:count:always:int 9:type:always:string 10:eventTime:always:MicroTime:kept 11:series:optional:core.EventSeries 12:action:always:string 13:related:optional:core.ObjectReference 14:reportingComponent:always:string:kept 15:reportingInstance:always:string:kept",
  "core.EventSeries": "1:count:always:int 2:lastObservedTime:always:MicroTime:kept",
  "core.EventSource": "1:component:always:string 2:host:always:string",
  "core.ExecAction": "1:command:list:string",
  "core.FCVolumeSource":
    "1:targetWWNs:list:string 2:lun:optional:int 3:fsType:always:string 4:readOnly:always:bool 5:wwids:list:string",
  "core.FileKeySelector":
    "1:volumeName:always:string:kept 2:path:always:string:kept 3:key:always:string:kept 4:optional:optional:bool",
  "core.FlexPersistentVolumeSource":
    "1:driver:always:string:kept 2:fsType:always:string 3:secretRef:optional:core.SecretReference 4:readOnly:always:bool 5:options:map:string",
  "core.FlexVolumeSource":
    "1:driver:always:string:kept 2:fsType:always:string 3:secretRef:optional:core.LocalObjectReference 4:readOnly:always:bool 5:options:map:string",
  "core.FlockerVolumeSource": "1:datasetName:always:string 2:datasetUUID:always:string",
  "core.GCEPersistentDiskVolumeSource":
    "1:pdName:always:string:kept 2:fsType:always:string 3:partition:always:int 4:readOnly:always:bool",
  "core.GRPCAction": "1:port:always:int:kept 2:service:optional:string:kept",
  "core.GitRepoVolumeSource": "1:repository:always:string:kept 2:revision:always:string 3:directory:always:string",
  "core.GlusterfsPersistentVolumeSource":
    "1:endpoints:always:string:kept 2:path:always:string:kept 3:readOnly:always:bool 4:endpointsNamespace:optional:string",
  "core.GlusterfsVolumeSource": "1:endpoints:always:string:kept 2:path:always:string:kept 3:readOnly:always:bool",
  "core.HTTPGetAction":
    "1:path:always:string 2:port:always:IntOrString:kept 3:host:always:string 4:scheme:always:string 5:httpHeaders:list:core.HTTPHeader",
  "core.HTTPHeader": "1:name:always:string:kept 2:value:always:string:kept",
  "core.HostAlias": "1:ip:always:string:kept 2:hostnames:list:string",
  "core.HostIP": "1:ip:always:string:kept",
  "core.HostPathVolumeSource": "1:path:always:string:kept 2:type:optional:string",
  "core.ISCSIPersistentVolumeSource":
    "1:targetPortal:always:string:kept 2:iqn:always:string:kept 3:lun:always:int:kept 4:iscsiInterface:always:string 5:fsType:always:string 6:readOnly:always:bool 7:portals:list:string 8:chapAuthDiscovery:always:bool 11:chapAuthSession:always:bool 10:secretRef:optional:core.SecretReference 12:initiatorName:optional:string",
  "core.ISCSIVolumeSource":
    "1:targetPortal:always:string:kept 2:iqn:always:string:kept 3:lun:always:int:kept 4:iscsiInterface:always:string 5:fsType:always:string 6:readOnly:always:bool 7:portals:list:string 8:chapAuthDiscovery:always:bool 11:chapAuthSession:always:bool 10:secretRef:optional:core.LocalObjectReference 12:initiatorName:optional:string",
  "core.ImageVolumeSource": "1:reference:always:string 2:pullPolicy:always:string",
  "core.KeyToPath": "1:key:always:string:kept 2:path:always:string:kept 3:mode:optional:int",
  "core.Lifecycle":
    "1:postStart:optional:core.LifecycleHandler 2:preStop:optional:core.LifecycleHandler 3:stopSignal:optional:string",
  "core.LifecycleHandler":
    "1:exec:optional:core.ExecAction 2:httpGet:optional:core.HTTPGetAction 3:tcpSocket:optional:core.TCPSocketAction 4:sleep:optional:core.SleepAction",
  "core.LinuxContainerUser": "1:uid:always:int:kept 2:gid:always:int:kept 3:supplementalGroups:list:int",
  "core.LoadBalancerIngress":
    "1:ip:always:string 2:hostname:always:string 3:ipMode:optional:string 4:ports:list:core.PortStatus",
  "core.LoadBalancerStatus": "1:ingress:list:core.LoadBalancerIngress",
  "core.LocalObjectReference": "1:name:always:string",
  "core.LocalVolumeSource": "1:path:always:string:kept 2:fsType:optional:string",
  "core.ModifyVolumeStatus": "1:targetVolumeAttributesClassName:always:string 2:status:always:string:kept",
  "core.NFSVolumeSource": "1:server:always:string:kept 2:path:always:string:kept 3:readOnly:always:bool",
  "core.Namespace":
    "1:metadata:always:meta.ObjectMeta:kept 2:spec:always:core.NamespaceSpec:kept 3:status:always:core.NamespaceStatus:kept",
  "core.NamespaceCondition":
    "1:type:always:string:kept 2:status:always:string:kept 4:lastTransitionTime:always:Time:kept 5:reason:always:string 6:message:always:string",
  "core.NamespaceSpec": "1:finalizers:list:string",
  "core.NamespaceStatus": "1:phase:always:string 2:conditions:list:core.NamespaceCondition",
  "core.Node":
    "1:metadata:always:meta.ObjectMeta:kept 2:spec:always:core.NodeSpec:kept 3:status:always:core.NodeStatus:kept",
  "core.NodeAddress": "1:type:always:string:kept 2:address:always:string:kept",
  "core.NodeAffinity":
    "1:requiredDuringSchedulingIgnoredDuringExecution:optional:core.NodeSelector 2:preferredDuringSchedulingIgnoredDuringExecution:list:core.PreferredSchedulingTerm",
  "core.NodeCondition":
    "1:type:always:string:kept 2:status:always:string:kept 3:lastHeartbeatTime:always:Time:kept 4:lastTransitionTime:always:Time:kept 5:reason:always:string 6:message:always:string",
  "core.NodeConfigSource": "2:configMap:optional:core.ConfigMapNodeConfigSource",
  "core.NodeConfigStatus":
    "1:assigned:optional:core.NodeConfigSource 2:active:optional:core.NodeConfigSource 3:lastKnownGood:optional:core.NodeConfigSource 4:error:always:string",
  "core.NodeDaemonEndpoints": "1:kubeletEndpoint:always:core.DaemonEndpoint:kept",
  "core.NodeFeatures": "1:supplementalGroupsPolicy:optional:bool",
  "core.NodeRuntimeHandler": "1:name:always:string:kept 2:features:optional:core.NodeRuntimeHandlerFeatures",
  "core.NodeRuntimeHandlerFeatures": "1:recursiveReadOnlyMounts:optional:bool 2:userNamespaces:optional:bool",
  "core.NodeSelector": "1:nodeSelectorTerms:list:core.NodeSelectorTerm:kept",
  "core.NodeSelectorRequirement": "1:key:always:string:kept 2:operator:always:string:kept 3:values:list:string",
  "core.NodeSelectorTerm":
    "1:matchExpressions:list:core.NodeSelectorRequirement 2:matchFields:list:core.NodeSelectorRequirement",
  "core.NodeSpec":
    "1:podCIDR:always:string 7:podCIDRs:list:string 3:providerID:always:string 4:unschedulable:always:bool 5:taints:list:core.Taint 6:configSource:optional:core.NodeConfigSource 2:externalID:always:string",
  "core.NodeStatus":
    "1:capacity:map:Quantity 2:allocatable:map:Quantity 3:phase:always:string 4:conditions:list:core.NodeCondition 5:addresses:list:core.NodeAddress 6:daemonEndpoints:always:core.NodeDaemonEndpoints:kept 7:nodeInfo:always:core.NodeSystemInfo:kept 8:images:list:core.ContainerImage 9:volumesInUse:list:string 10:volumesAttached:list:core.AttachedVolume 11:config:optional:core.NodeConfigStatus 12:runtimeHandlers:list:core.NodeRuntimeHandler 13:features:optional:core.NodeFeatures",
  "core.NodeSwapStatus": "1:capacity:optional:int",
  "core.NodeSystemInfo":
    "1:machineID:always:string:kept 2:systemUUID:always:string:kept 3:bootID:always:string:kept 4:kernelVersion:always:string:kept 5:osImage:always:string:kept 6:containerRuntimeVersion:always:string:kept 7:kubeletVersion:always:string:kept 8:kubeProxyVersion:always:string:kept 9:operatingSystem:always:string:kept 10:architecture:always:string:kept 11:swap:optional:core.NodeSwapStatus",
  "core.ObjectFieldSelector": "1:apiVersion:always:string 2:fieldPath:always:string:kept",
  "core.ObjectReference":
    "1:kind:always:string 2:namespace:always:string 3:name:always:string 4:uid:always:string 5:apiVersion:always:string 6:resourceVersion:always:string 7:fieldPath:always:string",
  "core.PersistentVolume":
    "1:metadata:always:meta.ObjectMeta:kept 2:spec:always:core.PersistentVolumeSpec:kept 3:status:always:core.PersistentVolumeStatus:kept",
  "core.PersistentVolumeClaim":
    "1:metadata:always:meta.ObjectMeta:kept 2:spec:always:core.PersistentVolumeClaimSpec:kept 3:status:always:core.PersistentVolumeClaimStatus:kept",
  "core.PersistentVolumeClaimCondition":
    "1:type:always:string:kept 2:status:always:string:kept 3:lastProbeTime:always:Time:kept 4:lastTransitionTime:always:Time:kept 5:reason:always:string 6:message:always:string",
  "core.PersistentVolumeClaimSpec":
    "1:accessModes:list:string 4:selector:optional:meta.LabelSelector 2:resources:always:core.VolumeResourceRequirements:kept 3:volumeName:always:string 5:storageClassName:optional:string 6:volumeMode:optional:string 7:dataSource:optional:core.TypedLocalObjectReference 8:dataSourceRef:optional:core.TypedObjectReference 9:volumeAttributesClassName:optional:string",
  "core.PersistentVolumeClaimStatus":
    "1:phase:always:string 2:accessModes:list:string 3:capacity:map:Quantity 4:conditions:list:core.PersistentVolumeClaimCondition 5:allocatedResources:map:Quantity 7:allocatedResourceStatuses:map:string 8:currentVolumeAttributesClassName:optional:string 9:modifyVolumeStatus:optional:core.ModifyVolumeStatus",
  "core.PersistentVolumeClaimTemplate":
    "1:metadata:always:meta.ObjectMeta:kept 2:spec:always:core.PersistentVolumeClaimSpec:kept",
  "core.PersistentVolumeClaimVolumeSource": "1:claimName:always:string:kept 2:readOnly:always:bool",
  "core.PersistentVolumeSource":
    "1:gcePersistentDisk:optional:core.GCEPersistentDiskVolumeSource 2:awsElasticBlockStore:optional:core.AWSElasticBlockStoreVolumeSource 3:hostPath:optional:core.HostPathVolumeSource 4:glusterfs:optional:core.GlusterfsPersistentVolumeSource 5:nfs:optional:core.NFSVolumeSource 6:rbd:optional:core.RBDPersistentVolumeSource 7:iscsi:optional:core.ISCSIPersistentVolumeSource 8:cinder:optional:core.CinderPersistentVolumeSource 9:cephfs:optional:core.CephFSPersistentVolumeSource 10:fc:optional:core.FCVolumeSource 11:flocker:optional:core.FlockerVolumeSource 12:flexVolume:optional:core.FlexPersistentVolumeSource 13:azureFile:optional:core.AzureFilePersistentVolumeSource 14:vsphereVolume:optional:core.VsphereVirtualDiskVolumeSource 15:quobyte:optional:core.QuobyteVolumeSource 16:azureDisk:optional:core.AzureDiskVolumeSource 17:photonPersistentDisk:optional:core.PhotonPersistentDiskVolumeSource 18:portworxVolume:optional:core.PortworxVolumeSource 19:scaleIO:optional:core.ScaleIOPersistentVolumeSource 20:local:optional:core.LocalVolumeSource 21:storageos:optional:core.StorageOSPersistentVolumeSource 22:csi:optional:core.CSIPersistentVolumeSource",
  "core.PersistentVolumeSpec":
    "1:capacity:map:Quantity 2:persistentVolumeSource:inline:core.PersistentVolumeSource 3:accessModes:list:string 4:claimRef:optional:core.ObjectReference 5:persistentVolumeReclaimPolicy:always:string 6:storageClassName:always:string 7:mountOptions:list:string 8:volumeMode:optional:string 9:nodeAffinity:optional:core.VolumeNodeAffinity 10:volumeAttributesClassName:optional:string",
  "core.PersistentVolumeStatus":
    "1:phase:always:string 2:message:always:string 3:reason:always:string 4:lastPhaseTransitionTime:optional:Time",
  "core.PhotonPersistentDiskVolumeSource": "1:pdID:always:string:kept 2:fsType:always:string",
  "core.Pod":
    "1:metadata:always:meta.ObjectMeta:kept 2:spec:always:core.PodSpec:kept 3:status:always:core.PodStatus:kept",
  "core.PodAffinity":
    "1:requiredDuringSchedulingIgnoredDuringExecution:list:core.PodAffinityTerm 2:preferredDuringSchedulingIgnoredDuringExecution:list:core.WeightedPodAffinityTerm",
  "core.PodAffinityTerm":
    "1:labelSelector:optional:meta.LabelSelector 2:namespaces:list:string 3:topologyKey:always:string:kept 4:namespaceSelector:optional:meta.LabelSelector 5:matchLabelKeys:list:string 6:mismatchLabelKeys:list:string",
  "core.PodAntiAffinity":
    "1:requiredDuringSchedulingIgnoredDuringExecution:list:core.PodAffinityTerm 2:preferredDuringSchedulingIgnoredDuringExecution:list:core.WeightedPodAffinityTerm",
  "core.PodCertificateProjection":
    "1:signerName:always:string 2:keyType:always:string 3:maxExpirationSeconds:optional:int 4:credentialBundlePath:always:string 5:keyPath:always:string 6:certificateChainPath:always:string",
  "core.PodCondition":
    "1:type:always:string:kept 7:observedGeneration:always:int 2:status:always:string:kept 3:lastProbeTime:always:Time:kept 4:lastTransitionTime:always:Time:kept 5:reason:always:string 6:message:always:string",
  "core.PodDNSConfig": "1:nameservers:list:string 2:searches:list:string 3:options:list:core.PodDNSConfigOption",
  "core.PodDNSConfigOption": "1:name:always:string 2:value:optional:string",
  "core.PodExtendedResourceClaimStatus":
    "1:requestMappings:list:core.ContainerExtendedResourceRequest:kept 2:resourceClaimName:always:string:kept",
  "core.PodIP": "1:ip:always:string:kept",
  "core.PodOS": "1:name:always:string:kept",
  "core.PodReadinessGate": "1:conditionType:always:string:kept",
  "core.PodResourceClaim":
    "1:name:always:string:kept 3:resourceClaimName:optional:string 4:resourceClaimTemplateName:optional:string",
  "core.PodResourceClaimStatus": "1:name:always:string:kept 2:resourceClaimName:optional:string",
  "core.PodSchedulingGate": "1:name:always:string:kept",
  "core.PodSecurityContext":
    "1:seLinuxOptions:optional:core.SELinuxOptions 8:windowsOptions:optional:core.WindowsSecurityContextOptions 2:runAsUser:optional:int 6:runAsGroup:optional:int 3:runAsNonRoot:optional:bool 4:supplementalGroups:list:int 12:supplementalGroupsPolicy:optional:string 5:fsGroup:optional:int 7:sysctls:list:core.Sysctl 9:fsGroupChangePolicy:optional:string 10:seccompProfile:optional:core.SeccompProfile 11:appArmorProfile:optional:core.AppArmorProfile 13:seLinuxChangePolicy:optional:string",
  "core.PodSpec":
    "1:volumes:list:core.Volume 20:initContainers:list:core.Container 2:containers:list:core.Container:kept 34:ephemeralContainers:list:core.EphemeralContainer 3:restartPolicy:always:string 4:terminationGracePeriodSeconds:optional:int 5:activeDeadlineSeconds:optional:int 6:dnsPolicy:always:string 7:nodeSelector:map:string 8:serviceAccountName:always:string 9:serviceAccount:always:string 21:automountServiceAccountToken:optional:bool 10:nodeName:always:string 11:hostNetwork:always:bool 12:hostPID:always:bool 13:hostIPC:always:bool 27:shareProcessNamespace:optional:bool 14:securityContext:optional:core.PodSecurityContext 15:imagePullSecrets:list:core.LocalObjectReference 16:hostname:always:string 17:subdomain:always:string 18:affinity:optional:core.Affinity 19:schedulerName:always:string 22:tolerations:list:core.Toleration 23:hostAliases:list:core.HostAlias 24:priorityClassName:always:string 25:priority:optional:int 26:dnsConfig:optional:core.PodDNSConfig 28:readinessGates:list:core.PodReadinessGate 29:runtimeClassName:optional:string 30:enableServiceLinks:optional:bool 31:preemptionPolicy:optional:string 32:overhead:map:Quantity 33:topologySpreadConstraints:list:core.TopologySpreadConstraint 35:setHostnameAsFQDN:optional:bool 36:os:optional:core.PodOS 37:hostUsers:optional:bool 38:schedulingGates:list:core.PodSchedulingGate 39:resourceClaims:list:core.PodResourceClaim 40:resources:optional:core.ResourceRequirements 41:hostnameOverride:optional:string",
  "core.PodStatus":
    "17:observedGeneration:always:int 1:phase:always:string 2:conditions:list:core.PodCondition 3:message:always:string 4:reason:always:string 11:nominatedNodeName:always:string 5:hostIP:always:string 16:hostIPs:list:core.HostIP 6:podIP:always:string 12:podIPs:list:core.PodIP 7:startTime:optional:Time 10:initContainerStatuses:list:core.ContainerStatus 8:containerStatuses:list:core.ContainerStatus 9:qosClass:always:string 13:ephemeralContainerStatuses:list:core.ContainerStatus 14:resize:always:string 15:resourceClaimStatuses:list:core.PodResourceClaimStatus 18:extendedResourceClaimStatus:optional:core.PodExtendedResourceClaimStatus",
  "core.PodTemplateSpec": "1:metadata:always:meta.ObjectMeta:kept 2:spec:always:core.PodSpec:kept",
  "core.PortStatus": "1:port:always:int:kept 2:protocol:always:string:kept 3:error:optional:string",
  "core.PortworxVolumeSource": "1:volumeID:always:string:kept 2:fsType:always:string 3:readOnly:always:bool",
  "core.PreferredSchedulingTerm": "1:weight:always:int:kept 2:preference:always:core.NodeSelectorTerm:kept",
  "core.Probe":
    "1:handler:inline:core.ProbeHandler 2:initialDelaySeconds:always:int 3:timeoutSeconds:always:int 4:periodSeconds:always:int 5:successThreshold:always:int 6:failureThreshold:always:int 7:terminationGracePeriodSeconds:optional:int",
  "core.ProbeHandler":
    "1:exec:optional:core.ExecAction 2:httpGet:optional:core.HTTPGetAction 3:tcpSocket:optional:core.TCPSocketAction 4:grpc:optional:core.GRPCAction",
  "core.ProjectedVolumeSource": "1:sources:list:core.VolumeProjection:kept 2:defaultMode:optional:int",
  "core.QuobyteVolumeSource":
    "1:registry:always:string:kept 2:volume:always:string:kept 3:readOnly:always:bool 4:user:always:string 5:group:always:string 6:tenant:always:string",
  "core.RBDPersistentVolumeSource":
    "1:monitors:list:string:kept 2:image:always:string:kept 3:fsType:always:string 4:pool:always:string 5:user:always:string 6:keyring:always:string 7:secretRef:optional:core.SecretReference 8:readOnly:always:bool",
  "core.RBDVolumeSource":
    "1:monitors:list:string:kept 2:image:always:string:kept 3:fsType:always:string 4:pool:always:string 5:user:always:string 6:keyring:always:string 7:secretRef:optional:core.LocalObjectReference 8:readOnly:always:bool",
  "core.ResourceClaim": "1:name:always:string:kept 2:request:always:string",
  "core.ResourceFieldSelector":
    "1:containerName:always:string 2:resource:always:string:kept 3:divisor:always:Quantity:kept",
  "core.ResourceHealth": "1:resourceID:always:string:kept 2:health:always:string",
  "core.ResourceRequirements": "1:limits:map:Quantity 2:requests:map:Quantity 3:claims:list:core.ResourceClaim",
  "core.ResourceStatus": "1:name:always:string:kept 2:resources:list:core.ResourceHealth",
  "core.SELinuxOptions": "1:user:always:string 2:role:always:string 3:type:always:string 4:level:always:string",
  "core.ScaleIOPersistentVolumeSource":
    "1:gateway:always:string:kept 2:system:always:string:kept 3:secretRef:optional:core.SecretReference:kept 4:sslEnabled:always:bool 5:protectionDomain:always:string 6:storagePool:always:string 7:storageMode:always:string 8:volumeName:always:string 9:fsType:always:string 10:readOnly:always:bool",
  "core.ScaleIOVolumeSource":
    "1:gateway:always:string:kept 2:system:always:string:kept 3:secretRef:optional:core.LocalObjectReference:kept 4:sslEnabled:always:bool 5:protectionDomain:always:string 6:storagePool:always:string 7:storageMode:always:string 8:volumeName:always:string 9:fsType:always:string 10:readOnly:always:bool",
  "core.SeccompProfile": "1:type:always:string:kept 2:localhostProfile:optional:string",
  "core.Secret":
    "1:metadata:always:meta.ObjectMeta:kept 5:immutable:optional:bool 2:data:map:bytes 4:stringData:map:string 3:type:always:string",
  "core.SecretEnvSource": "1:localObjectReference:inline:core.LocalObjectReference 2:optional:optional:bool",
  "core.SecretKeySelector":
    "1:localObjectReference:inline:core.LocalObjectReference 2:key:always:string:kept 3:optional:optional:bool",
  "core.SecretProjection":
    "1:localObjectReference:inline:core.LocalObjectReference 2:items:list:core.KeyToPath 4:optional:optional:bool",
  "core.SecretReference": "1:name:always:string 2:namespace:always:string",
  "core.SecretVolumeSource":
    "1:secretName:always:string 2:items:list:core.KeyToPath 3:defaultMode:optional:int 4:optional:optional:bool",
  "core.SecurityContext":
    "1:capabilities:optional:core.Capabilities 2:privileged:optional:bool 3:seLinuxOptions:optional:core.SELinuxOptions 10:windowsOptions:optional:core.WindowsSecurityContextOptions 4:runAsUser:optional:int 8:runAsGroup:optional:int 5:runAsNonRoot:optional:bool 6:readOnlyRootFilesystem:optional:bool 7:allowPrivilegeEscalation:optional:bool 9:procMount:optional:string 11:seccompProfile:optional:core.SeccompProfile 12:appArmorProfile:optional:core.AppArmorProfile",
  "core.Service":
    "1:metadata:always:meta.ObjectMeta:kept 2:spec:always:core.ServiceSpec:kept 3:status:always:core.ServiceStatus:kept",
  "core.ServiceAccount":
    "1:metadata:always:meta.ObjectMeta:kept 2:secrets:list:core.ObjectReference 3:imagePullSecrets:list:core.LocalObjectReference 4:automountServiceAccountToken:optional:bool",
  "core.ServiceAccountTokenProjection":
    "1:audience:always:string 2:expirationSeconds:optional:int 3:path:always:string:kept",
  "core.ServicePort":
    "1:name:always:string 2:protocol:always:string 6:appProtocol:optional:string 3:port:always:int:kept 4:targetPort:always:IntOrString:kept 5:nodePort:always:int",
  "core.ServiceSpec":
    "1:ports:list:core.ServicePort 2:selector:map:string 3:clusterIP:always:string 18:clusterIPs:list:string 4:type:always:string 5:externalIPs:list:string 7:sessionAffinity:always:string 8:loadBalancerIP:always:string 9:loadBalancerSourceRanges:list:string 10:externalName:always:string 11:externalTrafficPolicy:always:string 12:healthCheckNodePort:always:int 13:publishNotReadyAddresses:always:bool 14:sessionAffinityConfig:optional:core.SessionAffinityConfig 19:ipFamilies:list:string 17:ipFamilyPolicy:optional:string 20:allocateLoadBalancerNodePorts:optional:bool 21:loadBalancerClass:optional:string 22:internalTrafficPolicy:optional:string 23:trafficDistribution:optional:string",
  "core.ServiceStatus": "1:loadBalancer:always:core.LoadBalancerStatus:kept 2:conditions:list:meta.Condition",
  "core.SessionAffinityConfig": "1:clientIP:optional:core.ClientIPConfig",
  "core.SleepAction": "1:seconds:always:int:kept",
  "core.StorageOSPersistentVolumeSource":
    "1:volumeName:always:string 2:volumeNamespace:always:string 3:fsType:always:string 4:readOnly:always:bool 5:secretRef:optional:core.ObjectReference",
  "core.StorageOSVolumeSource":
    "1:volumeName:always:string 2:volumeNamespace:always:string 3:fsType:always:string 4:readOnly:always:bool 5:secretRef:optional:core.LocalObjectReference",
  "core.Sysctl": "1:name:always:string:kept 2:value:always:string:kept",
  "core.TCPSocketAction": "1:port:always:IntOrString:kept 2:host:always:string",
  "core.Taint": "1:key:always:string:kept 2:value:always:string 3:effect:always:string:kept 4:timeAdded:optional:Time",
  "core.Toleration":
    "1:key:always:string 2:operator:always:string 3:value:always:string 4:effect:always:string 5:tolerationSeconds:optional:int",
  "core.TopologySpreadConstraint":
    "1:maxSkew:always:int:kept 2:topologyKey:always:string:kept 3:whenUnsatisfiable:always:string:kept 4:labelSelector:optional:meta.LabelSelector 5:minDomains:optional:int 6:nodeAffinityPolicy:optional:string 7:nodeTaintsPolicy:optional:string 8:matchLabelKeys:list:string",
  "core.TypedLocalObjectReference":
    "1:apiGroup:optional:string:kept 2:kind:always:string:kept 3:name:always:string:kept",
  "core.TypedObjectReference":
    "1:apiGroup:optional:string:kept 2:kind:always:string:kept 3:name:always:string:kept 4:namespace:optional:string",
  "core.Volume": "1:name:always:string:kept 2:volumeSource:inline:core.VolumeSource",
  "core.VolumeDevice": "1:name:always:string:kept 2:devicePath:always:string:kept",
  "core.VolumeMount":
    "1:name:always:string:kept 2:readOnly:always:bool 7:recursiveReadOnly:optional:string 3:mountPath:always:string:kept 4:subPath:always:string 5:mountPropagation:optional:string 6:subPathExpr:always:string",
  "core.VolumeMountStatus":
    "1:name:always:string:kept 2:mountPath:always:string:kept 3:readOnly:always:bool 4:recursiveReadOnly:optional:string",
  "core.VolumeNodeAffinity": "1:required:optional:core.NodeSelector",
  "core.VolumeProjection":
    "1:secret:optional:core.SecretProjection 2:downwardAPI:optional:core.DownwardAPIProjection 3:configMap:optional:core.ConfigMapProjection 4:serviceAccountToken:optional:core.ServiceAccountTokenProjection 5:clusterTrustBundle:optional:core.ClusterTrustBundleProjection 6:podCertificate:optional:core.PodCertificateProjection",
  "core.VolumeResourceRequirements": "1:limits:map:Quantity 2:requests:map:Quantity",
  "core.VolumeSource":
    "1:hostPath:optional:core.HostPathVolumeSource 2:emptyDir:optional:core.EmptyDirVolumeSource 3:gcePersistentDisk:optional:core.GCEPersistentDiskVolumeSource 4:awsElasticBlockStore:optional:core.AWSElasticBlockStoreVolumeSource 5:gitRepo:optional:core.GitRepoVolumeSource 6:secret:optional:core.SecretVolumeSource 7:nfs:optional:core.NFSVolumeSource 8:iscsi:optional:core.ISCSIVolumeSource 9:glusterfs:optional:core.GlusterfsVolumeSource 10:persistentVolumeClaim:optional:core.PersistentVolumeClaimVolumeSource 11:rbd:optional:core.RBDVolumeSource 12:flexVolume:optional:core.FlexVolumeSource 13:cinder:optional:core.CinderVolumeSource 14:cephfs:optional:core.CephFSVolumeSource 15:flocker:optional:core.FlockerVolumeSource 16:downwardAPI:optional:core.DownwardAPIVolumeSource 17:fc:optional:core.FCVolumeSource 18:azureFile:optional:core.AzureFileVolumeSource 19:configMap:optional:core.ConfigMapVolumeSource 20:vsphereVolume:optional:core.VsphereVirtualDiskVolumeSource 21:quobyte:optional:core.QuobyteVolumeSource 22:azureDisk:optional:core.AzureDiskVolumeSource 23:photonPersistentDisk:optional:core.PhotonPersistentDiskVolumeSource 26:projected:optional:core.ProjectedVolumeSource 24:portworxVolume:optional:core.PortworxVolumeSource 25:scaleIO:optional:core.ScaleIOVolumeSource 27:storageos:optional:core.StorageOSVolumeSource 28:csi:optional:core.CSIVolumeSource 29:ephemeral:optional:core.EphemeralVolumeSource 30:image:optional:core.ImageVolumeSource",
  "core.VsphereVirtualDiskVolumeSource":
    "1:volumePath:always:string:kept 2:fsType:always:string 3:storagePolicyName:always:string 4:storagePolicyID:always:string",
  "core.WeightedPodAffinityTerm": "1:weight:always:int:kept 2:podAffinityTerm:always:core.PodAffinityTerm:kept",
  "core.WindowsSecurityContextOptions":
    "1:gmsaCredentialSpecName:optional:string 2:gmsaCredentialSpec:optional:string 3:runAsUserName:optional:string 4:hostProcess:optional:bool",
  "discovery.Endpoint":
    "1:addresses:list:string:kept 2:conditions:always:discovery.EndpointConditions:kept 3:hostname:optional:string 4:targetRef:optional:core.ObjectReference 5:deprecatedTopology:map:string 6:nodeName:optional:string 7:zone:optional:string 8:hints:optional:discovery.EndpointHints",
  "discovery.EndpointConditions": "1:ready:optional:bool 2:serving:optional:bool 3:terminating:optional:bool",
  "discovery.EndpointHints": "1:forZones:list:discovery.ForZone 2:forNodes:list:discovery.ForNode",
  "discovery.EndpointPort":
    "1:name:optional:string 2:protocol:optional:string 3:port:optional:int 4:appProtocol:optional:string",
  "discovery.EndpointSlice":
    "1:metadata:always:meta.ObjectMeta:kept 4:addressType:always:string:kept 2:endpoints:list:discovery.Endpoint:kept 3:ports:list:discovery.EndpointPort:kept",
  "discovery.ForNode": "1:name:always:string:kept",
  "discovery.ForZone": "1:name:always:string:kept",
  "meta.Condition":
    "1:type:always:string:kept 2:status:always:string:kept 3:observedGeneration:always:int 4:lastTransitionTime:always:Time:kept 5:reason:always:string:kept 6:message:always:string:kept",
  "meta.LabelSelector": "1:matchLabels:map:string 2:matchExpressions:list:meta.LabelSelectorRequirement",
  "meta.LabelSelectorRequirement": "1:key:always:string:kept 2:operator:always:string:kept 3:values:list:string",
  "meta.ManagedFieldsEntry":
    "1:manager:always:string 2:operation:always:string 3:apiVersion:always:string 4:time:optional:Time 6:fieldsType:always:string 7:fieldsV1:optional:FieldsV1 8:subresource:always:string",
  "meta.ObjectMeta":
    "1:name:always:string 2:generateName:always:string 3:namespace:always:string 4:selfLink:always:string 5:uid:always:string 6:resourceVersion:always:string 7:generation:always:int 8:creationTimestamp:always:Time 9:deletionTimestamp:optional:Time 10:deletionGracePeriodSeconds:optional:int 11:labels:map:string 12:annotations:map:string 13:ownerReferences:list:meta.OwnerReference 14:finalizers:list:string 17:managedFields:list:meta.ManagedFieldsEntry",
  "meta.OwnerReference":
    "5:apiVersion:always:string:kept 1:kind:always:string:kept 3:name:always:string:kept 4:uid:always:string:kept 6:controller:optional:bool 7:blockOwnerDeletion:optional:bool",
  "networking.HTTPIngressPath":
    "1:path:always:string 3:pathType:optional:string:kept 2:backend:always:networking.IngressBackend:kept",
  "networking.HTTPIngressRuleValue": "1:paths:list:networking.HTTPIngressPath:kept",
  "networking.IPBlock": "1:cidr:always:string:kept 2:except:list:string",
  "networking.Ingress":
    "1:metadata:always:meta.ObjectMeta:kept 2:spec:always:networking.IngressSpec:kept 3:status:always:networking.IngressStatus:kept",
  "networking.IngressBackend":
    "4:service:optional:networking.IngressServiceBackend 3:resource:optional:core.TypedLocalObjectReference",
  "networking.IngressLoadBalancerIngress":
    "1:ip:always:string 2:hostname:always:string 4:ports:list:networking.IngressPortStatus",
  "networking.IngressLoadBalancerStatus": "1:ingress:list:networking.IngressLoadBalancerIngress",
  "networking.IngressPortStatus": "1:port:always:int:kept 2:protocol:always:string:kept 3:error:optional:string",
  "networking.IngressRule": "1:host:always:string 2:ingressRuleValue:inline:networking.IngressRuleValue",
  "networking.IngressRuleValue": "1:http:optional:networking.HTTPIngressRuleValue",
  "networking.IngressServiceBackend": "1:name:always:string:kept 2:port:always:networking.ServiceBackendPort:kept",
  "networking.IngressSpec":
    "4:ingressClassName:optional:string 1:defaultBackend:optional:networking.IngressBackend 2:tls:list:networking.IngressTLS 3:rules:list:networking.IngressRule",
  "networking.IngressStatus": "1:loadBalancer:always:networking.IngressLoadBalancerStatus:kept",
  "networking.IngressTLS": "1:hosts:list:string 2:secretName:always:string",
  "networking.NetworkPolicy": "1:metadata:always:meta.ObjectMeta:kept 2:spec:always:networking.NetworkPolicySpec:kept",
  "networking.NetworkPolicyEgressRule":
    "1:ports:list:networking.NetworkPolicyPort 2:to:list:networking.NetworkPolicyPeer",
  "networking.NetworkPolicyIngressRule":
    "1:ports:list:networking.NetworkPolicyPort 2:from:list:networking.NetworkPolicyPeer",
  "networking.NetworkPolicyPeer":
    "1:podSelector:optional:meta.LabelSelector 2:namespaceSelector:optional:meta.LabelSelector 3:ipBlock:optional:networking.IPBlock",
  "networking.NetworkPolicyPort": "1:protocol:optional:string 2:port:optional:IntOrString 3:endPort:optional:int",
  "networking.NetworkPolicySpec":
    "1:podSelector:always:meta.LabelSelector:kept 2:ingress:list:networking.NetworkPolicyIngressRule 3:egress:list:networking.NetworkPolicyEgressRule 4:policyTypes:list:string",
  "networking.ServiceBackendPort": "1:name:always:string 2:number:always:int",
  "networking.ServiceCIDR":
    "1:metadata:always:meta.ObjectMeta:kept 2:spec:always:networking.ServiceCIDRSpec:kept 3:status:always:networking.ServiceCIDRStatus:kept",
  "networking.ServiceCIDRSpec": "1:cidrs:list:string",
  "networking.ServiceCIDRStatus": "1:conditions:list:meta.Condition",
  "node.Overhead": "1:podFixed:map:Quantity",
  "node.RuntimeClass":
    "1:metadata:always:meta.ObjectMeta:kept 2:handler:always:string:kept 3:overhead:optional:node.Overhead 4:scheduling:optional:node.Scheduling",
  "node.Scheduling": "1:nodeSelector:map:string 2:tolerations:list:core.Toleration",
  "storage.CSIDriver": "1:metadata:always:meta.ObjectMeta:kept 2:spec:always:storage.CSIDriverSpec:kept",
  "storage.CSIDriverSpec":
    "1:attachRequired:optional:bool 2:podInfoOnMount:optional:bool 3:volumeLifecycleModes:list:string 4:storageCapacity:optional:bool 5:fsGroupPolicy:optional:string 6:tokenRequests:list:storage.TokenRequest 7:requiresRepublish:optional:bool 8:seLinuxMount:optional:bool 9:nodeAllocatableUpdatePeriodSeconds:optional:int",
  "storage.CSINode": "1:metadata:always:meta.ObjectMeta:kept 2:spec:always:storage.CSINodeSpec:kept",
  "storage.CSINodeDriver":
    "1:name:always:string:kept 2:nodeID:always:string:kept 3:topologyKeys:list:string:kept 4:allocatable:optional:storage.VolumeNodeResources",
  "storage.CSINodeSpec": "1:drivers:list:storage.CSINodeDriver:kept",
  "storage.TokenRequest": "1:audience:always:string:kept 2:expirationSeconds:optional:int",
  "storage.VolumeAttachment":
    "1:metadata:always:meta.ObjectMeta:kept 2:spec:always:storage.VolumeAttachmentSpec:kept 3:status:always:storage.VolumeAttachmentStatus:kept",
  "storage.VolumeAttachmentSource":
    "1:persistentVolumeName:optional:string 2:inlineVolumeSpec:optional:core.PersistentVolumeSpec",
  "storage.VolumeAttachmentSpec":
    "1:attacher:always:string:kept 2:source:always:storage.VolumeAttachmentSource:kept 3:nodeName:always:string:kept",
  "storage.VolumeAttachmentStatus":
    "1:attached:always:bool:kept 2:attachmentMetadata:map:string 3:attachError:optional:storage.VolumeError 4:detachError:optional:storage.VolumeError",
  "storage.VolumeError": "1:time:always:Time:kept 2:message:always:string 3:errorCode:optional:int",
  "storage.VolumeNodeResources": "1:count:optional:int",
};

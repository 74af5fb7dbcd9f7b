# The shape of kubectl get -o yaml, with every field that belay reads.
apiVersion: v1
kind: List
metadata:
  resourceVersion: ""
items:
- apiVersion: storage.k8s.io/v1
  kind: CSIDriver
  metadata: {name: csi.example.com, uid: 7c1d}
  spec:
    attachRequired: false
    podInfoOnMount: true
    requiresRepublish: true
    seLinuxMount: true
    storageCapacity: false
    fsGroupPolicy: File
    volumeLifecycleModes: [Ephemeral]
- apiVersion: storage.k8s.io/v1
  kind: StorageClass
  metadata:
    name: fast
    annotations: {storageclass.kubernetes.io/is-default-class: "true"}
  provisioner: csi.example.com
  allowVolumeExpansion: true
  volumeBindingMode: WaitForFirstConsumer
  mountOptions: [noatime]
  parameters:
    iops: "3000"
    csi.storage.k8s.io/fstype: xfs
    csi.storage.k8s.io/node-stage-secret-name: ${pvc.name}-key
    csi.storage.k8s.io/node-stage-secret-namespace: ${pvc.namespace}
    csi.storage.k8s.io/controller-expand-secret-name: admin
  allowedTopologies:
  - matchLabelExpressions:
    - {key: example.com/zone, values: [a, b]}
- apiVersion: v1
  kind: Secret
  type: Opaque
  metadata: {name: key, namespace: shop}
  data: {a: b2xk, b: AP8=}
  stringData: {a: "né 🔑"}
  immutable: true
- apiVersion: v1
  kind: ConfigMap
  metadata: {name: settings, namespace: shop}
  data:
    app.conf: |
      one
      two
  binaryData: {blob: AP8=}
- apiVersion: v1
  kind: PersistentVolume
  metadata:
    name: pv-1
    labels: {tier: gold}
    finalizers: [kubernetes.io/pv-protection]
    annotations:
      volume.kubernetes.io/provisioner-deletion-secret-name: admin
      volume.kubernetes.io/provisioner-deletion-secret-namespace: system
  spec:
    accessModes: [ReadWriteOnce]
    capacity: {storage: 1288490188800m}
    claimRef: {apiVersion: v1, kind: PersistentVolumeClaim, name: data, namespace: shop, resourceVersion: "81", uid: 5e0a}
    csi:
      driver: csi.example.com
      volumeHandle: ../vol/1
      fsType: xfs
      readOnly: true
      volumeAttributes: {pool: a}
      nodePublishSecretRef: {name: key, namespace: shop}
    mountOptions: [noatime]
    nodeAffinity:
      required:
        nodeSelectorTerms:
        - matchExpressions:
          - {key: example.com/zone, operator: In, values: [a]}
    persistentVolumeReclaimPolicy: Delete
    storageClassName: fast
    volumeMode: Filesystem
  status: {phase: Bound}
- apiVersion: v1
  kind: PersistentVolume
  metadata: {name: pv-2}
  spec:
    local: {path: /dev/vdb}
    volumeMode: Block
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata: {name: data, namespace: shop}
  spec:
    accessModes: [ReadWriteOnce]
    dataSource: null
    resources:
      requests: {storage: 1Gi}
    selector:
      matchLabels: {tier: gold}
    storageClassName: fast
    volumeMode: Filesystem
    volumeName: pv-1
  status: {phase: Bound}
- apiVersion: v1
  kind: Pod
  metadata:
    name: db
    namespace: shop
    creationTimestamp: "2026-01-02T03:04:05Z"
    managedFields:
    - manager: kubectl
      fieldsV1:
        f:spec:
          k:{"name":"db"}: {.: {}}
  spec:
    nodeName: node-1
    serviceAccount: db
    serviceAccountName: db
    dnsPolicy: ClusterFirst
    securityContext:
      fsGroup: 999
      fsGroupChangePolicy: Always
      seLinuxOptions: {level: "s0:c1,c2", type: container_t}
    initContainers:
    - name: init
      volumeMounts:
      - {name: scratch, mountPath: /scratch/}
    containers:
    - name: db
      image: postgres
      env:
      - {name: A, valueFrom: {anything: goes}}
      volumeMounts:
      - {name: kube-api-access-x7k2p, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
      - {name: data, mountPath: /data, subPath: pg/, readOnly: true, mountPropagation: None}
      volumeDevices:
      - {name: raw, devicePath: /dev/raw}
    volumes:
    - name: kube-api-access-x7k2p
      projected:
        defaultMode: 420
        sources:
        - serviceAccountToken: {expirationSeconds: 3607, path: token}
    - name: data
      persistentVolumeClaim: {claimName: data, readOnly: true}
    - name: raw
      persistentVolumeClaim: {claimName: raw}
    - name: scratch
      emptyDir: {medium: Memory, sizeLimit: 64Mi}
    - name: logs
      hostPath: {path: /var/log/, type: Directory}
    - name: share
      nfs: {server: nas.example.com, path: /export, readOnly: true}
    - name: key
      secret:
        secretName: key
        defaultMode: 256
        optional: true
        items:
        - {key: a, path: tls/a, mode: 288}
    - name: settings
      configMap: {name: settings}
    - name: inline
      csi: {driver: csi.example.com, fsType: ext4, volumeAttributes: {size: small}, nodePublishSecretRef: {name: key}}
  status: {phase: Running}
- apiVersion: apps/v1
  kind: ControllerRevision
  metadata: {name: web}
- apiVersion: v1
  kind: Service
  metadata: {name: web}

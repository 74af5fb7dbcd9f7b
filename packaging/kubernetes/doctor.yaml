# Runs belay doctor on every Linux node. See docs/kubernetes.md.
apiVersion: v1
kind: Namespace
metadata:
  name: belay
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: belay-doctor
  namespace: belay
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: belay-doctor
rules:
  - apiGroups: [""]
    resources: [nodes, persistentvolumeclaims]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, list]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers]
    verbs: [get]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: belay-doctor
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: belay-doctor
subjects:
  - kind: ServiceAccount
    name: belay-doctor
    namespace: belay
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: belay-doctor
  namespace: belay
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: belay-doctor
  template:
    metadata:
      labels:
        app.kubernetes.io/name: belay-doctor
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9477"
    spec:
      serviceAccountName: belay-doctor
      # Other processes show what is in use, and PID 1 what the node has mounted.
      hostPID: true
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: doctor
          image: belay:local # build it from the Containerfile, and put its name here
          imagePullPolicy: IfNotPresent
          args:
            - doctor
            - --every=5m
            - --metrics=:9477
            - --kubelet-root=/var/lib/kubelet
            - --node=$(NODE_NAME)
            # To repair, add this, and make the propagation below Bidirectional.
            # - --fix
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          ports:
            - name: metrics
              containerPort: 9477
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
          resources:
            requests:
              cpu: 10m
              memory: 64Mi
          volumeMounts:
            # The path must be kubelet's own, since CSI drivers are given it.
            - name: kubelet
              mountPath: /var/lib/kubelet
              mountPropagation: HostToContainer
            # Loop devices that are made later, for raw block volumes.
            - name: dev
              mountPath: /dev
      volumes:
        - name: kubelet
          hostPath:
            path: /var/lib/kubelet
            type: Directory
        - name: dev
          hostPath:
            path: /dev
            type: Directory

# A volume from a CSI driver: here the one in test/testdriver.
# docs/drivers.md says how to start it, or another.
#   belay apply -f examples/csi.yaml
#   belay path csi-demo data
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: csi-demo
provisioner: test.csi.belay
reclaimPolicy: Delete # the data goes with the claim; Retain keeps it
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: csi-demo-data
spec:
  storageClassName: csi-demo
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 64Mi
---
apiVersion: v1
kind: Pod
metadata:
  name: csi-demo
spec:
  volumes:
    - name: data
      persistentVolumeClaim:
        claimName: csi-demo-data
  containers:
    - name: demo
      volumeMounts:
        - {name: data, mountPath: /mnt/csi-demo}

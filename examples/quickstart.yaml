# A workload with four kinds of volume. It needs no driver or package.
#   belay apply -f examples/quickstart.yaml
#   belay path demo data
#   belay run --pod demo -- cat /mnt/demo/config/greeting
#   belay delete -f examples/quickstart.yaml

# A claim that names no class gets a directory, which outlives the claim.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: demo-data
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 1Gi
---
apiVersion: v1
kind: Secret
metadata:
  name: demo-secret
stringData:
  password: correct-horse
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: demo-config
data:
  greeting: |
    hello from belay
---
apiVersion: v1
kind: Pod
metadata:
  name: demo
spec:
  volumes:
    - name: data
      persistentVolumeClaim:
        claimName: demo-data
    - name: scratch # deleted with the workload
      emptyDir: {}
    - name: secret # mounted from memory
      secret:
        secretName: demo-secret
    - name: config
      configMap:
        name: demo-config
  # belay starts no container. These are the paths for `belay run --pod demo`.
  containers:
    - name: demo
      volumeMounts:
        - {name: data, mountPath: /mnt/demo/data}
        - {name: scratch, mountPath: /mnt/demo/scratch}
        - {name: secret, mountPath: /mnt/demo/secret}
        - {name: config, mountPath: /mnt/demo/config}

# PostgreSQL's data on a filesystem of its own, whose size is enforced.
# It needs loop devices and mkfs.ext4.
#   belay apply -f examples/postgres.yaml
#   belay run --pod postgres -- install -d -o postgres -m 700 /mnt/postgres/data
#   belay run --pod postgres -- runuser -u postgres -- /usr/lib/postgresql/*/bin/initdb /mnt/postgres/data
#   belay run --pod postgres -- runuser -u postgres -- /usr/lib/postgresql/*/bin/postgres -D /mnt/postgres/data
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: postgres-data
spec:
  storageClassName: disk
  accessModes: [ReadWriteOncePod] # no second workload can have it
  resources:
    requests:
      storage: 1Gi
---
apiVersion: v1
kind: Pod
metadata:
  name: postgres
spec:
  # No fsGroup: PostgreSQL refuses a data directory that its group can write.
  volumes:
    - name: data
      persistentVolumeClaim:
        claimName: postgres-data
  containers:
    - name: postgres
      volumeMounts:
        # The data goes one level down, since initdb wants no lost+found.
        - {name: data, mountPath: /mnt/postgres}

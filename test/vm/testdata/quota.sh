# shellcheck shell=bash
# Project quotas, which limit a dir volume on XFS and ext4.
. /job/guest.sh

# put WORKLOAD FILE writes 10 MiB as a user, since ext4 lets root write past a limit.
put() { (cd "$(belay path "$1" "$1")" && setpriv --reuid 1000 --regid 1000 --clear-groups dd if=/dev/zero of="$2" bs=1M count=10 status=none); }

must truncate -s 310M /run/xfs.img
must mkfs.xfs -q /run/xfs.img
must tune2fs -O project,quota -Q prjquota /dev/vdb
mkdir -p /mnt/{xfs,ext4,root/plain}
must mount -o loop,prjquota /run/xfs.img /mnt/xfs
must mount -o prjquota /dev/vdb /mnt/ext4

class() { printf -- '---\n{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: %s}, provisioner: dir, parameters: {path: %s, enforceSize: "true"}}\n' "$@"; }
for kind in xfs ext4; do
	class $kind /mnt/$kind && claim $kind $kind && pod $kind $kind
done >all.yaml
{ class plain /mnt/root/plain && claim plain plain; } >plain.yaml

must serve
must apply all.yaml
for kind in xfs ext4; do
	check "$kind takes what fits" put $kind first
	check "$kind refuses what does not" exits 1 '*@(quota exceeded|No space left)*' put $kind second
done
must apply plain.yaml --wait=false
check "a pool without quotas is refused" eventually prints '*tune2fs*' belay get claim plain
finish

# shellcheck shell=bash
# Hard NFS mounts whose server stops, and comes back.
. /job/guest.sh

start_nfs() { rpc.nfsd --no-nfs-version 3 --grace-time 10 --lease-time 10 2; }

must mount_disk /dev/vdb /mnt/export
mkdir -p /mnt/export/{inline,shared,leaving,late,foreign} /var/lib/nfs/v4recovery /mnt/root/tree/{hung,plain}
touch /var/lib/nfs/etab /mnt/root/tree/plain/file
must modprobe nfsd
must mount -t nfsd nfsd /proc/fs/nfsd
must exportfs -i -o rw,fsid=0,no_root_squash,no_subtree_check 127.0.0.1:/mnt/export
must rpc.mountd --no-nfs-version 3
must start_nfs

source_of() { echo "nfs: {server: 127.0.0.1, path: /$1}"; }
{
	static shared "$(source_of shared)"
	pod web shared "inline=$(source_of inline)"
} >web.yaml
{
	# With a superblock of its own, its unmount has to end a filesystem.
	static leaving "$(source_of leaving), mountOptions: [nosharecache]"
	pod leaving leaving
} >leaving.yaml
pod late "late=$(source_of late)" >late.yaml
{ claim local disk && pod other local 'scratch=emptyDir: {}'; } >other.yaml

must serve
must apply web.yaml
must apply leaving.yaml
for volume in inline shared; do
	must write_canary web $volume
	check "$volume writes to the server" prints "canary of $volume" cat /mnt/export/$volume/canary
done
must write_canary leaving leaving
must mount -t nfs4 127.0.0.1:/foreign /mnt/root/tree/hung
echo foreign >/mnt/export/foreign/canary
inline=$(belay path web inline) shared=$(belay path web shared)
web_mounts() { mounts | grep -F -e " $inline " -e " $shared "; }
before=$(web_mounts)

must rpc.nfsd 0
check "the mount hangs" exits 137 '*' timeout -s KILL 2 stat --cached=never "$inline"
for volume in inline shared; do
	check "path does not hand out $volume" exits 1 '*does not answer*' belay path web $volume
done
check "a listing says why" prints '*web*does not answer*' belay get workloads
must delete -f leaving.yaml --wait=false
must apply late.yaml --wait=false
check "another workload comes" apply other.yaml
check "rm keeps the hung mount, and returns" exits 1 '*tree/hung*' belay rm -rf /mnt/root/tree
check "rm deletes the rest" prints hung ls /mnt/root/tree

check "serve stops" stop TERM
check "a listing needs no serve" prints '*web*' belay get workloads
check "serve starts again" serve
check "serve dies at SIGKILL" exits 137 '*' stop KILL
check "serve starts after SIGKILL" serve
check "the other workload is ready again" apply other.yaml
check "path still does not hand out the hung mount" exits 1 '*' belay path web inline
check "path does not hand out what is not yet mounted" exits 1 '*' belay path late late
check "the other workload goes" delete -f other.yaml

must start_nfs
check "the workload is ready once the server is back" eventually is_ready web
for volume in inline shared; do check "$volume has its canary" eventually has_canary web $volume; done
check "its mounts were never replaced" prints "$before" web_mounts
check "a deletion begun in the outage ends" delete -f leaving.yaml
check "a set-up begun in the outage ends" apply late.yaml
check "it is mounted once" prints 3 eval 'mounts | wc -l'
cat web.yaml late.yaml >both.yaml
check "the workloads go" delete -f both.yaml
check "nothing is left" nothing_is_left
check "rm can now unmount and delete the tree" belay rm -rf --unmount /mnt/root/tree
check "the server has all its data" prints $'foreign\ncanary of inline\ncanary of leaving\ncanary of shared' cat /mnt/export/*/canary
finish

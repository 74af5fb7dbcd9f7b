# shellcheck shell=bash
# SELinux labels, under Debian's policy in permissive mode.
. /job/guest.sh

# The kernel takes a policy only in one write.
load_policy() { dd if="/.kernel/$1.policy" of=/sys/fs/selinux/load bs=16M iflag=fullblock; }
must mount -t selinuxfs selinuxfs /sys/fs/selinux
must load_policy selinux

label=system_u:object_r:container_file_t:s0:c1,c2
selinux='level: "s0:c1,c2"'
{
	echo '{apiVersion: v1, kind: Secret, metadata: {name: key}, stringData: {key: value}}'
	claim disk disk
	claim dir dir
	pod first disk dir 'memory=emptyDir: {medium: Memory}' 'secret=secret: {secretName: key}'
} >first.yaml
{ claim old dir && selinux='' pod plain old; } >plain.yaml
# The kernel spells these categories c3.c5.
selinux='type: test_file_t, level: "s0:c5,c3,c4"' pod typed old 'memory=emptyDir: {medium: Memory}' >typed.yaml
pod friend disk dir >friend.yaml
for volume in disk dir; do selinux='level: "s0:c3,c4"' pod "rival-$volume" $volume; done >rivals.yaml

# mounted_with LABEL WORKLOAD VOLUME
mounted_with() {
	local path
	path=$(belay path "$2" "$3") && prints "* $path *,context=?(\")$1[\",]*" mounts && prints "$1" stat -c %C "$path"
}

# labelled LABEL WORKLOAD VOLUME [FILE]
labelled() {
	local path
	path=$(belay path "$2" "$3") && prints "$1" stat -c %C "$path/${4:-}"
}

check_refused() {
	for volume in disk dir; do
		check "$1, a second label on $volume is refused, naming both" \
			eventually prints "*rival-$volume asks for the SELinux label*first*" belay describe workload rival-$volume
		check "$1, the first workload has $volume with its label" eventually labelled $label first $volume
		check "$1, the second has no path to $volume" exits 1 '*' belay path rival-$volume $volume
	done
	check "$1, no mount has changed" prints "$before" mounts
}

must serve
must apply plain.yaml
must write_canary plain old
must delete workload plain
check "a workload may name a type that the policy has" apply typed.yaml
check "a mount has that type" mounted_with system_u:object_r:test_file_t:s0:c3.c5 typed memory
check "files that were in a dir volume are relabelled" labelled system_u:object_r:test_file_t:s0:c3.c5 typed old canary
must delete -f typed.yaml

must apply first.yaml --wait=false
for volume in disk dir memory secret; do
	check "$volume is not handed out, for a type that the policy lacks" \
		eventually exits 1 '*container_file_t*' belay path first $volume
done
must load_policy selinux-container
# A restart spares the minute that a rejected mount waits.
must stop TERM
must serve
check "the workload goes on once the policy has the type" apply first.yaml
for volume in disk memory secret; do check "$volume is mounted with the context" mounted_with $label first $volume; done
must write_canary first dir
check "dir is relabelled" labelled $label first dir
check "a workload with the same label shares the volumes" apply friend.yaml
must delete -f friend.yaml

before=$(mounts)
must apply rivals.yaml --wait=false
check_refused "at first"
must exits 137 '*' stop KILL
must serve
check_refused "after SIGKILL"
must exits 137 '*' stop KILL
must rm $BELAY_ROOT/journal.db
must serve
check_refused "without the journal"

must delete workload first
check "the second label is taken once the first workload has gone" apply rivals.yaml
check "disk is mounted anew" mounted_with system_u:object_r:container_file_t:s0:c3,c4 rival-disk disk
check "dir is labelled anew" labelled system_u:object_r:container_file_t:s0:c3,c4 rival-dir dir canary
check "all tears down" delete -f rivals.yaml
check "nothing is left" nothing_is_left
finish

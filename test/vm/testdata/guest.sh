# shellcheck shell=bash
# What every guest script starts with. Each line of /job/report is a verdict (ok,
# failed or end), a claim and what was seen, with tabs between them.
set -uo pipefail

# Programs start much sooner from memory than over 9p.
mkdir /run/bin && cp /job/belay /job/testdriver /run/bin/
export PATH=/run/bin:$PATH BELAY_ROOT=/mnt/root/belay TESTDRIVER_BACKEND=/mnt/backend
# Only a hang takes this many seconds, on any machine.
patience=180

report() { printf '%s\t%s\t%s\n' "$1" "$2" "${3//$'\n'/ | }" >>/job/report; }

cut_power() {
	echo b >/proc/sysrq-trigger
	sleep infinity
}

# finish ends the boot with no sync and no unmount.
finish() {
	report end "" ""
	cut_power
}

# check CLAIM COMMAND… reports whether the command succeeds. Its output goes to
# a file, since a process that is stuck on a mount would keep a pipe open.
check() {
	local claim=$1 verdict=ok
	shift
	"$@" >/run/seen 2>&1 || verdict=failed
	echo "${SECONDS}s: $verdict: $claim"
	report $verdict "$claim" "$(</run/seen)"
	[[ $verdict == ok ]]
}

# must COMMAND… ends the boot if a step that the rest depends on fails.
must() {
	"$@" >/run/seen 2>&1 && return
	report failed "$*" "$(</run/seen)"
	belay get workloads
	cut_power
}

# prints PATTERN COMMAND… succeeds if the command does, and the glob matches its output.
prints() { exits 0 "$@"; }

# exits STATUS PATTERN COMMAND…
exits() {
	local want=$1 pattern=$2 status output
	shift 2
	"$@" >/run/output 2>&1
	status=$? output=$(</run/output)
	# shellcheck disable=SC2053 # it is a glob
	[[ $status == "$want" && $output == $pattern ]] && return
	echo "$*: got status $status and '$output', want $want and '$pattern'"
	return 1
}

eventually() {
	local deadline=$((SECONDS + patience))
	until "$@" >/run/attempt 2>&1; do
		((SECONDS < deadline)) || { cat /run/attempt && return 1; }
		sleep 0.3
	done
}

belay() { timeout -s KILL $((patience + 20)) belay "$@"; }
apply() { belay apply --timeout ${patience}s -f "$@"; }
delete() { belay delete --timeout ${patience}s "$@"; }
ctl() { timeout $patience testdriver ctl --sync "$@"; }

starts() { grep -c serving /job/serve.log; }

serve() {
	local earlier
	earlier=$(starts)
	/run/bin/belay serve >>/job/serve.log 2>&1 &
	server=$!
	eventually prints $((earlier + 1)) starts
}

# stop SIGNAL has the exit status of serve.
stop() {
	kill "-$1" "$server"
	eventually test ! -e "/proc/$server" && wait "$server"
}

# mount_disk DEVICE DIR mounts so that nothing reaches the disk unless it is synced.
mount_disk() {
	echo 0 >/proc/sys/vm/dirty_writeback_centisecs
	mkdir -p "$2" && mount -t ext4 -o commit=3600 "$1" "$2"
}

# pod NAME VOLUME… prints a Pod. Each volume is NAME=SOURCE, or the name of a
# claim. $selinux holds its seLinuxOptions.
pod() {
	local volume
	printf -- '---\napiVersion: v1\nkind: Pod\nmetadata: {name: %s}\nspec:\n' "$1"
	printf '  securityContext: {seLinuxOptions: {%s}}\n  volumes:\n' "${selinux:-}"
	for volume in "${@:2}"; do
		[[ $volume == *=* ]] || volume="$volume=persistentVolumeClaim: {claimName: $volume}"
		printf '    - {name: %s, %s}\n' "${volume%%=*}" "${volume#*=}"
	done
}

# claim NAME CLASS
claim() {
	printf -- '---\napiVersion: v1\nkind: PersistentVolumeClaim\nmetadata: {name: %s}\n' "$1"
	printf 'spec: {storageClassName: %s, resources: {requests: {storage: 16Mi}}}\n' "$2"
}

# static NAME SOURCE prints a PersistentVolume and its claim.
static() {
	printf -- '---\napiVersion: v1\nkind: PersistentVolume\nmetadata: {name: %s}\n' "$1"
	printf 'spec: {capacity: {storage: 16Mi}, accessModes: [ReadWriteOnce], %s}\n' "$2"
	printf -- '---\napiVersion: v1\nkind: PersistentVolumeClaim\nmetadata: {name: %s}\n' "$1"
	printf 'spec: {storageClassName: "", volumeName: %s}\n' "$1"
}

is_ready() { prints "*$1+( )ready *" belay get workload "$1"; }

# write_canary WORKLOAD VOLUME syncs the file and its name, and nothing else.
write_canary() {
	local path
	path=$(belay path "$1" "$2") && echo "canary of $2" >"$path/canary" && sync "$path/canary" "$path"
}

# has_canary WORKLOAD VOLUME
has_canary() {
	local path
	path=$(belay path "$1" "$2") && prints "canary of $2" cat "$path/canary"
}

mounts() { grep -E " $BELAY_ROOT/(staging|workloads)/" /proc/self/mountinfo | sort; }

nothing_is_left() {
	exits 1 '' mounts && prints '' losetup --list &&
		prints '' find $BELAY_ROOT/{staging,workloads,quarantine} -mindepth 1 -maxdepth 1
}

: >/job/serve.log
must modprobe loop
must mount_disk /dev/vda /mnt/root
cd /run || exit

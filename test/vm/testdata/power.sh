# shellcheck shell=bash
# What the three boots of the power cuts share. The driver's backend has a disk
# of its own, so that its syncs save nothing of belay's.
. /job/guest.sh
must mount_disk /dev/vdb $TESTDRIVER_BACKEND

# belay's mkfs.ext4 counts its runs, and on request stops short of returning.
cat >/run/bin/mkfs.ext4 <<'MKFS'
#!/bin/sh
/usr/sbin/mkfs.ext4 "$@" || exit
echo formatted >>/job/formats
[ ! -e /run/stall-mkfs ] || { touch /run/mkfs-stalled && exec sleep infinity; }
MKFS
chmod +x /run/bin/mkfs.ext4
formats() { grep -c . /job/formats; }

start_driver() {
	PATH=/usr/sbin:/usr/bin /run/bin/testdriver --sync --socket $BELAY_ROOT/drivers/test.sock >>/job/driver.log 2>&1 &
	ctl ready
}

# Each of these is a workload, its claim, its volume and that volume's handle.
kept=(kept-attach kept-stage kept-publish)
dropped=(dropped-attach dropped-stage dropped-publish)
pods() { for name; do pod "$name" "$name"; done; }
pods "${kept[@]}" >kept.yaml
pods "${dropped[@]}" >dropped.yaml
pod steady steady-disk steady-csi 'scratch=emptyDir: {}' >steady.yaml
pod formatting new-disk >formatting.yaml
pod busy busy-disk 'scratch=emptyDir: {}' >busy.yaml
pod finished 'scratch=emptyDir: {}' >finished.yaml

cut_with_witness() {
	ctl calls | wc -l >/job/calls-before-cut
	sync -f $TESTDRIVER_BACKEND # or the record would lose calls that were counted
	echo unsynced >/mnt/root/witness
	finish
}

check_cut_was_real() {
	check "the cut lost what was not synced" test ! -s /mnt/root/witness
}

# calls_since_cut HANDLE prints the methods that succeeded, in order.
calls_since_cut() {
	ctl calls | awk -v skip="$(</job/calls-before-cut)" -v handle="$1" \
		'NR > skip && $2 == handle && $4 == "OK" && $1 != last {printf "%s ", last = $1}'
}

# torn_down HANDLE CALLS: the driver got the calls, is owed none, and nothing names the volume.
torn_down() {
	prints "$2 " calls_since_cut "$1" &&
		prints "*$1 attached=\[\] staged=\[\] published=\[\]*" ctl volumes
}

# has_points STAGED PUBLISHED counts directories, with or without mounts.
has_points() {
	local staged=("$BELAY_ROOT"/staging/*) published=("$BELAY_ROOT"/workloads/*)
	prints "$1 $2" echo ${#staged[@]} ${#published[@]}
}

check_steady() {
	check "the wanted workload comes back unasked" eventually is_ready steady
	for volume in steady-disk steady-csi scratch; do
		check "$volume has its synced canary" has_canary steady $volume
	done
}

# shellcheck shell=bash
# The third boot recovers from the cut in teardown.
. /job/power.sh
check_cut_was_real

must start_driver
must serve
check_steady
check "deleted workloads go unasked" eventually prints 'NAME formatting steady ' \
	eval "belay get workloads | cut -d' ' -f1 | tr '\n' ' '"
check "a stalled unpublish is finished" torn_down kept-publish 'NodeUnpublishVolume NodeUnstageVolume ControllerUnpublishVolume'
check "a stalled unstage is finished" torn_down kept-stage '*NodeUnstageVolume ControllerUnpublishVolume'
check "a stalled detach is finished" torn_down kept-attach '*ControllerUnpublishVolume'
check "only wanted volumes have directories" has_points 3 4
check "only the wanted emptyDir has content on the disk" prints 1 \
	eval "find $BELAY_ROOT/volumes -name canary | wc -l"

cat {steady,formatting,kept,busy,finished}.yaml >all.yaml
must apply all.yaml
for name in busy finished; do
	check "the emptyDir of $name starts empty" prints '' ls -A "$(belay path $name scratch)"
done
check "a disk that was cut off in teardown has its canary" has_canary busy busy-disk
check "the disk that was made again has its canary" has_canary formatting new-disk
for name in "${kept[@]}"; do check "$name has its canary" has_canary "$name" "$name"; done
check "no disk was formatted again" prints 4 formats

check "all tears down" delete -f all.yaml
check "nothing is left" nothing_is_left
check "no call broke the CSI spec" ctl violations
finish

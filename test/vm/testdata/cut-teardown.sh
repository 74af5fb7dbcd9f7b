# shellcheck shell=bash
# The second boot recovers from the cut in set-up, and loses power in teardown.
. /job/power.sh
check_cut_was_real
check "path hands out no bare directory" exits 1 '*' belay path steady steady-disk

must serve
must delete -f dropped.yaml --wait=false
must start_driver
check_steady
cat kept.yaml formatting.yaml >wanted.yaml
check "interrupted set-ups finish" apply wanted.yaml
for name in "${kept[@]}"; do check "$name has its canary" has_canary "$name" "$name"; done
check "only the image that never got its name is made again" prints 3 formats
check "the unnamed image is gone" prints '' find $BELAY_ROOT/volumes -name '.new-*'

check "unwanted workloads go" delete -f dropped.yaml
check "an unanswered attach is undone" torn_down dropped-attach '*ControllerUnpublishVolume'
check "an unanswered stage is undone" torn_down dropped-stage '*NodeUnstageVolume ControllerUnpublishVolume'
check "an unanswered publish is undone" torn_down dropped-publish 'NodeUnpublishVolume NodeUnstageVolume ControllerUnpublishVolume'
check "only wanted volumes have directories" has_points 6 7

claim busy-disk disk | cat - busy.yaml finished.yaml >more.yaml
must apply more.yaml
must write_canary busy busy-disk
must write_canary busy scratch
must write_canary finished scratch
must write_canary formatting new-disk

# Open files stall the teardown of the built-in volumes.
exec 8<"$(belay path busy busy-disk)/canary" 9<"$(belay path busy scratch)/canary"
must ctl inject NodeUnpublishVolume --volume kept-publish --stall
must ctl inject NodeUnstageVolume --volume kept-stage --stall
must ctl inject ControllerUnpublishVolume --volume kept-attach --stall
cat kept.yaml busy.yaml >unwanted.yaml
must delete -f unwanted.yaml --wait=false
check "three teardown calls are stalled" ctl stalled --count 3
check "a workload with open files waits" eventually prints '*in use*' belay get workload busy
must delete -f finished.yaml
cut_with_witness

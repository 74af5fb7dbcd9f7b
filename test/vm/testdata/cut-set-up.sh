# shellcheck shell=bash
# The first boot: the power goes with one volume half made, and others half set up.
. /job/power.sh
check "the kernel is older than statmount" prints '6.1.*' uname -r

must serve
must start_driver
{
	echo '{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: csi},'
	echo ' provisioner: test.csi.belay, parameters: {filesystem: ext4}}'
	claim steady-csi csi
	claim steady-disk disk
	cat steady.yaml
} >first.yaml
must apply first.yaml
for volume in steady-disk steady-csi scratch; do must write_canary steady $volume; done

declare -A method=([attach]=ControllerPublishVolume [stage]=NodeStageVolume [publish]=NodePublishVolume)
for name in "${kept[@]}" "${dropped[@]}"; do
	must ctl add "$name"
	echo "canary of $name" >"$TESTDRIVER_BACKEND/volumes/$name/canary"
	must ctl inject "${method[${name#*-}]}" --volume "$name" --stall --after
	static "$name" "csi: {driver: test.csi.belay, volumeHandle: $name}" >>second.yaml
done
sync -f $TESTDRIVER_BACKEND
claim new-disk disk | cat - kept.yaml dropped.yaml formatting.yaml >>second.yaml
touch /run/stall-mkfs
must apply second.yaml --wait=false

check "six calls have done their work and not answered" ctl stalled --count 6
check "an image is formatted and not yet named" eventually test -e /run/mkfs-stalled
cut_with_witness

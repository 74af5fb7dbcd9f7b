# shellcheck shell=bash
# ext4 grows while it is mounted, full and being written to.
. /job/guest.sh

{ claim db disk && pod db db; } >db.yaml
must serve
must apply db.yaml
must write_canary db db
path=$(belay path db db)
before=$(mounts)

has_mebibytes() { (($(stat -f -c '%b * %S' "$path") >= $1 << 20)); }
is_reserved() { (($(stat -c '%b * %B >= %s' "$BELAY_ROOT"/volumes/disk/*.img))); }

exec 3>>"$path/log"
check "the volume fills up" exits 1 '*No space left*' dd if=/dev/zero of="$path/filler" bs=1M count=20
check "resize succeeds while it is mounted" belay volume resize db 200Mi --timeout ${patience}s
check "the filesystem has the room" has_mebibytes 170
check "the room is reserved" is_reserved
check "no mount has changed" prints "$before" mounts
check "a file that was open takes more than the old size" bash -c 'head -c 20M /dev/zero >&3'
exec 3>&-

must delete workload db
check "an idle volume grows" belay volume resize db +200Mi --timeout ${patience}s
# The kernel is to do it all.
must mount --bind /usr/bin/false /usr/sbin/resize2fs
must apply db.yaml
check "its next mount has the room, without resize2fs" has_mebibytes 350
check "the data is kept" has_canary db db
must delete workload db
check "the filesystem is sound" prints '*sound' belay volume check db
finish

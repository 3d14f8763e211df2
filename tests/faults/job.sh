#!/bin/sh
# A job that keeps its own record of each run: job.sh KEY RECORDS INPUT SECONDS GATE PIECES
key=$1 records=$2 input=$3 seconds=$4 gate=$5 pieces=$6
ulimit -Sn 256
read -r now _ </proc/uptime
run=$now-$$

# Every process of a run holds the lock, so a second run finds out if any of them is left.
exec 9>>"$records/locks/$key"
flock -n 9 && company=alone || company=overlapping
echo "$key $run $company $PWD" >>"$records/runs"

despite_a_full_disk() { until "$@" 2>/dev/null; do sleep 0.2; done; }
write_result() { { echo "$key $run" && cat "$input" && echo "$key $run"; } >result; }
write_piece() { echo "$key $run" >"pieces-$key/$1"; }

despite_a_full_disk echo "begin $key $run"
[ "$seconds" = 0 ] || sleep "$seconds"
[ "$gate" = - ] || flock -s "$records/gates/$gate" true
despite_a_full_disk write_result
[ "$pieces" = 0 ] || despite_a_full_disk mkdir "pieces-$key"
while [ "$pieces" -gt 0 ]; do
    despite_a_full_disk write_piece "$pieces"
    pieces=$((pieces - 1))
done
despite_a_full_disk echo "end $key $run"

#!/bin/bash
# Each step waits for its gate, and depends on all before it: through a variable, a pipeline and open files.
echo started >>"$1/starts"
exec 7>>kept.txt
sum=0
while read -r step; do
    until [ -e "$1/gate.$step" ]; do sleep 0.05; done
    for i in $(seq 30); do sum=$(echo "$sum $i" | cksum | cut -d' ' -f1); done
    echo "step $step: $sum"
    echo "note $step" >&2
    echo "$sum" >&7
    echo "$sum" >>"$TMPDIR/passing"
done | cat
cksum <"$TMPDIR/passing"
rm "$TMPDIR/passing"

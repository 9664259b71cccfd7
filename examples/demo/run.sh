#!/usr/bin/env bash
# A tour of Roost on a throwaway pool. Needs `roost` and `python3` on PATH.
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
work=$(mktemp -d -t roost-demo.XXXXXX)
export ROOST_HOME=$work/pool
trap 'echo; show roost down; rm -rf "$work"' EXIT
cp "$here/collatz.py" "$here/collatz.sub" "$work"
cd "$work"

bold='' plain=''
if [[ -t 1 && -z ${NO_COLOR:-} ]]; then bold=$'\e[1m' plain=$'\e[0m'; fi

step() { printf '\n%s== %s%s\n' "$bold" "$1" "$plain"; }

# Print a command as one would type it, and run it.
show() {
    local word line='$'
    for word; do
        if [[ $word == *[[:space:]]* ]]; then line+=" \"$word\""; else line+=" $word"; fi
    done
    echo "$line"
    "$@"
}

step "Start a pool"
show roost up --cpus 4 --memory 1GB

step "Submit four jobs that checkpoint themselves"
show roost submit collatz.sub

step "Evict job 1.2 once its first checkpoint is safe"
echo '$ roost log 1.2 --follow --type checkpoint_accepted --limit 1'
timeout 120 roost log 1.2 --follow --type checkpoint_accepted --limit 1
show roost vacate 1.2
show roost q

step "Wait for the jobs"
show roost wait 1 --check --timeout 2m
show roost history

step "The results"
cat below-{100,1000,10000,100000}.txt | tee results.txt
diff "$here/expected.txt" results.txt
echo "All four are right. The evicted job did each slice once:"
cat 10000.out

step "Where the evicted job's time went"
show roost goodput 1.2
echo
show roost goodput --by job

step "Rewind the queue to just after the eviction"
position=$(roost sql --format csv "SELECT min(position) FROM events WHERE type = 'job_requeued'" | tail -n 1)
show roost q --at "$position"

step "Ask in SQL"
show roost sql "
    SELECT proc, run, outcome, resumed, checkpoints,
           round(goodput_s, 2) AS goodput_s, round(badput_s, 2) AS badput_s
    FROM runs ORDER BY proc, run"

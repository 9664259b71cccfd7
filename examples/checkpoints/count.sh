#!/bin/sh
count=$(($(cat state 2>/dev/null || echo 0) + 1))
[ "$count" = 1 ] || until [ -e "$1" ]; do sleep 1; done
sleep 2
echo "step $count"
echo "$count" >state
[ "$count" = 3 ] || exit 85

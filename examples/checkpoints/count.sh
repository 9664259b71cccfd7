#!/bin/sh
count=$(($(cat state 2>/dev/null || echo 0) + 1))
sleep 4
echo "step $count"
echo "$count" >state
[ "$count" = 3 ] || exit 85

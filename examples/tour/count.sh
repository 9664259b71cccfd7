#!/bin/sh
# Counts to 3, a step every four seconds. After each it saves its state, and exits with 85 to have that kept.
count=$(($(cat state 2>/dev/null || echo 0) + 1))
sleep 4
echo "step $count"
echo "$count" >state
[ "$count" = 3 ] || exit 85

#!/bin/sh
echo "task $1 has $OMP_NUM_THREADS cpus"

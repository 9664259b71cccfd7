#!/bin/bash
python3 -c "import os, socket; socket.socket(socket.AF_UNIX).bind(os.environ['TMPDIR'] + '/' + 'x' * 32)" && "${ROOST_RELAY%/*}/bin/condor_chirp" set_job_attr Bound true
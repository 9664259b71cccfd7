# In a print format, OR stands in for a value that PRINTF or PRINTAS cannot take. Doubled, it fills the column.
. "$CASE_LIB"
printf '%s\n' 'executable = /bin/true' 'hold = true' '+Word = "ab"' '+Bad = 1 / "a"' 'queue' >job.sub
id=$(submit job.sub)
cat >columns <<'END'
No WIDTH 9 OR ??
No WIDTH 9 PRINTF %v OR ??
No WIDTH 6 PRINTF %d
No WIDTH 6 PRINTF %d OR ?
No WIDTH -6 PRINTF %d OR ?
No WIDTH 6 PRINTF %d OR ??
No WIDTH -6 PRINTF %s OR ??
No WIDTH 3 PRINTF %d OR ??
No WIDTH 2 PRINTF %d OR ??
No WIDTH 6 PRINTF %d OR ?_
No WIDTH 6 PRINTF %d OR __
No WIDTH 2 PRINTF %d OR **
No WIDTH 6 PRINTF %.1f%% OR 0
No PRINTF %d OR ??
No WIDTH 6 PRINTAS DATE OR ??
No WIDTH 6 PRINTAS TIME OR -
No WIDTH 8 PRINTAS READABLE_MB OR ??
Word WIDTH 6 PRINTF %s OR ??
Word WIDTH 6 PRINTF %d OR ??
Bad WIDTH 6 PRINTF %d OR ??
Bad WIDTH 6 OR ??
END
{
  echo 'SELECT NOTITLE NOSUMMARY FIELDSUFFIX "|"'
  awk '{ print $0, "AS", (/WIDTH/ ? "C" : "HEADING") }' columns
  echo 'ProcId AS P'
} >format
condor_q "$id" -print-format format | tail -n 1 | tr '|' '\n' | sed '$d; s/.*/<&>/' | paste columns -

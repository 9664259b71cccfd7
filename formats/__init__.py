"""HTCondor's languages and files."""

# The release whose behaviour Roost follows.
HTCONDOR_VERSION = (23, 9, 6)

"""HTCondor's languages and files."""

# The release whose languages, commands and bindings Roost has.
HTCONDOR_VERSION = (25, 0, 1)

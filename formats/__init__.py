"""HTCondor's languages and files."""

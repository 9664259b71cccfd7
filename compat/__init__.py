"""HTCondor's commands and Python modules, over the client."""

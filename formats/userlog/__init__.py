"""HTCondor's user log, the text file named by `log` in a submit file."""

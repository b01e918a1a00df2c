"""What `python -m pympsnn` runs. Only child processes open a back end, so that their deaths can be reported."""

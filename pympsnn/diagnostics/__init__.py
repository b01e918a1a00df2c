"""The commands `doctor` and `conform`. Only child processes open a back end, so that a crash can be reported."""

#!/bin/sh
#SBATCH --time=12:00:00
#SBATCH --signal=B:TERM@600
# The signal drains the worker ten minutes before the job's time is up.
exec shunter worker --drain-grace 8m "$@"

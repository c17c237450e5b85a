"""Run the stages of a job, on this machine or on a cluster. `runner` is the way in."""

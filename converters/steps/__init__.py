"""Steps: what is done to a source's records inside the job.

`specs` holds what the user asked for, and `chain` applies it. Each step takes the survey of what comes before it and
gives a new survey, so that splits, the shuffle and the shards need to know nothing of steps.
"""

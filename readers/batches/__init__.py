"""Batches without TensorFlow. A record's way:

streams     which records the next steps need, and the threads that work ahead
fetching    their bytes, from a disk, a compressed shard or a store
arrays      their values, each parsed into its row of the batch
windows     both of those, where a row is a window of several records
mapping     transforms and the user's `map`
pipeline    all of that for one worker, which `iterators` and `pytorch` hand to the user
"""

"""The Beam jobs. A conversion goes through these modules in turn:

convert, job   the public call, and its course from the lock to the summary
options        what the user asks for
destination    what becomes of the dataset that is there already
plan           all that is decided beforehand: by `steps`, `declared` (the schema), `splits` and `sharding`
write          encode records into shards: in order, by way of a `shuffle`, or undecoded (`passthrough`)
commit         the next manifest, and the files moved out of the `workspace`
summary        what is said back

`execution` runs their tasks, `replay` plans a past write again, and `change` deletes and repairs.
"""

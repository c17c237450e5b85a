"""Which split each record goes to. A plan talks only to `splitter`.

splitter      finds the splits and the groups that the data itself has
requested     divides the records as the user asks, and keeps together what was found
seeded        the arithmetic of random splits and of the shuffle
series        the arithmetic of splits in time
feature_scan  reads one feature of all records, for any of these
"""

"""Steps: what is done to a source's records inside the job. `step` has their interface, and `chain` runs them."""

"""Steps: what is done to a source's records inside the job."""

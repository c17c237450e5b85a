"""HDF5, netCDF, MAT, Zarr and NumPy files.

Each is opened as a `tree` of arrays (`hdf5`, `zarr_stores`, `numpy_files`). The dialects (`netcdf`, `matlab`,
`anndata`, `sparse`) make `variables` of those, which `contents` lists. `layout` chooses what a record is, or asks. For
the entries of a sample axis, `runs` plans and `rows` reads. `wholes` reads whole groups or files.
"""

from shardwright.converters.arrays.source import HDF5, survey_numpy

__all__ = ["HDF5", "survey_numpy"]

"""Results on disk: one netCDF file, with no pickle and no code in it."""

from mlxgp_pymc.storage.netcdf import FORMAT_VERSION, read, write

__all__ = ["FORMAT_VERSION", "read", "write"]

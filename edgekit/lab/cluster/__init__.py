"""A lab of several hosts, on Dask. All but `commands` and `address` need the extra `lab`."""

"""Many hosts, one board: `doctor` tests a mount, and `dask` runs workers on a cluster."""

"""All that involves Dask: reading and answering Dask input, and running a fit's shards on workers.

Dask is optional. The modules for input import it only once they have met a Dask collection, and those for
workers are imported only by a call that has a client.
"""

from contextlib import closing

import pytest

from cluster import Cluster, assert_empty


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with closing(Cluster(tmp_path_factory.mktemp("cluster"))) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    """Every test must leave the cluster empty while its client is still connected."""
    with cluster.connect(direct_to_workers=True) as client:
        cluster.at_least(2, client)
        yield client
        assert_empty(client)

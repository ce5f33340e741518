import pytest


@pytest.fixture(scope="session")
def cluster():
    """Two worker processes of one thread each, on loopback."""
    distributed = pytest.importorskip("distributed")
    settings = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **settings) as workers:
        yield workers


@pytest.fixture
def client(cluster):
    """The default Dask client, for the length of one test."""
    with cluster.get_client() as client:
        client.wait_for_workers(2)
        yield client

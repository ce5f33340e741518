import pytest


@pytest.fixture(scope="session")
def cluster():
    """Two worker processes of one thread each, on loopback."""
    distributed = pytest.importorskip("distributed")
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    settings = {"host": "127.0.0.1", "scheduler_kwargs": quiet, "silence_logs": 50}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **settings) as workers:
        yield workers


@pytest.fixture
def client(cluster):
    """The default Dask client, for the length of one test."""
    with cluster.get_client() as client:
        client.wait_for_workers(2)
        yield client

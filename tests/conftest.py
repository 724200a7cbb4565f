import pytest
from hypothesis import settings

from processes import Server

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _no_user_files(tmp_path_factory):
    """Keep the tests away from the models and access files of whoever runs them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PORECALL_MODELS", str(tmp_path_factory.mktemp("no_models")))
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("PORECALL_ACCESS", raising=False)
        yield


@pytest.fixture(scope="session")
def dorado_folder(tmp_path_factory):
    from dorado_models import R10_HAC, write_dorado_model

    folder = tmp_path_factory.mktemp("dorado") / R10_HAC
    write_dorado_model(folder)
    return folder


@pytest.fixture(scope="session")
def store(tmp_path_factory, dorado_folder):
    """A store with one small R10 model. The bundled R9 models are always there too."""
    from porecall_export.dorado import import_model

    folder = tmp_path_factory.mktemp("store")
    import_model(dorado_folder, folder)
    return folder


@pytest.fixture(scope="session")
def server(store):
    with Server("--models", store, "--threads", 2) as running:
        yield running


@pytest.fixture(scope="session")
def r9_reads():
    """Simulated reads with their truth, of 20 to a few thousand bases."""
    from porecall_models.simulate.reads import random_genome, simulate_reads

    return list(simulate_reads(random_genome(20_000), 24, mean_bases=900))


@pytest.fixture(scope="session")
def r9_file(tmp_path_factory, r9_reads):
    from signal_files import write_pod5

    return write_pod5(tmp_path_factory.mktemp("r9") / "r9.pod5", [one.read for one in r9_reads])

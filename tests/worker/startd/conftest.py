import pytest

from kuntur.shared.config import load_config


@pytest.fixture
def configured(tmp_path):
    """Reads configuration lines for a machine with 4 cores, 8000 MiB and 100000 KiB of disk."""

    def read(*lines):
        base = ["NUM_CPUS = 4", "MEMORY = 8000", "DISK = 100000", f"EXECUTE = {tmp_path}"]
        file = tmp_path / "condor_config"
        file.write_text("\n".join([*base, *lines]))
        return load_config(subsystem="STARTD", environ={"CONDOR_CONFIG": str(file)})

    return read

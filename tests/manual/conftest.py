from tests.runtime_bench.conftest import clock, no_outside_world, tiny_files
from tests.runtime_bench.targets.conftest import board, phone, running_phone, software_gpu

__all__ = ["board", "clock", "no_outside_world", "phone", "running_phone", "software_gpu", "tiny_files"]

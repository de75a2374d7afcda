"""Where several candidates train at once: on this machine's threads, or on a Ray cluster."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

from edgeproof.export.shrink.distilling import Course, distil
from edgeproof.export.shrink.lessons import Lessons
from edgeproof.export.shrink.student import Student
from edgeproof.export.training.machine import FOR_TRAINING
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.parallel import core_count
from edgeproof.support.ray_cluster import RETRIES, connected

_CORES_EACH = 2
_FEWEST, _MOST = 2, 4  # candidates at a step. There are seldom more sizes of input to choose from.


@dataclass(frozen=True)
class Workers:
    cores: int
    distil_all: Callable[[Sequence[Student], Course], list[Student]]

    @property
    def count(self) -> int:
        return max(_FEWEST, min(self.cores // _CORES_EACH, _MOST))


@contextmanager
def open_workers(lessons: Lessons, address: str | None) -> Iterator[Workers]:
    def here(students: Sequence[Student], course: Course) -> list[Student]:
        with ThreadPoolExecutor(len(students)) as threads:  # TensorFlow and LiteRT let go of the GIL
            return list(threads.map(lambda student: distil(student, lessons, course), students))

    if not address:
        yield Workers(core_count(), here)
        return
    with connected(address) as ray:
        resources, shared = ray.cluster_resources(), ray.put(lessons)
        gpus = min(1.0, resources.get("GPU", 0) / _MOST)
        task = ray.remote(max_retries=RETRIES, num_gpus=gpus, runtime_env={"env_vars": FOR_TRAINING})(distil)

        def there(students: Sequence[Student], course: Course) -> list[Student]:
            try:
                return list(ray.get([task.remote(student, shared, course) for student in students]))
            except ray.exceptions.RayError as error:
                raise EdgeproofError(
                    f"Training failed on the cluster: {type(getattr(error, 'cause', error)).__name__}. "
                    "Check that each node has this version of edgeproof and enough memory."
                ) from None

        yield Workers(int(resources.get("CPU", 1)), there)

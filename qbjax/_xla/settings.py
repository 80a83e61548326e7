"""The settings under which trials are traced and compiled."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax

from qbjax.errors import blaming_plugins

_CPU_PASSES_OFF = (
    "cse_barrier_expander",  # JAX 0.10 would drop `materialize` before fusion; later releases keep it
    "cpu-parallel-task-assigner",  # every core already has a batch of its own
)
# This pass makes a loop over a few numbers far faster, but aborts the process if the loop holds a barrier.
_PASS_THAT_BARRIERS_BREAK = "small-while-loop-hoisting"
_CPU_OPTIONS: dict[str, str | int] = {
    # Library kernels would hand work to a thread pool, which the other batches keep busy.
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_multi_thread_eigen": False,
    "xla_cpu_prefer_vector_width": 512,  # where the processor has such vectors
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",  # buffers are reused, and stay in the cache
}


@contextmanager
def trial_settings(*, is_float64: bool = False) -> Iterator[None]:
    """Set the precision, and override the user's JAX settings that could change a trial, for this thread alone.

    Matrix products get full precision. By default GPUs multiply in TF32 and TPUs in bfloat16, users' plug-ins included.
    An error that arises in a user's code is reported as that plug-in's.
    """
    with (
        jax.enable_x64(is_float64),
        jax.default_matmul_precision("highest"),
        jax.threefry_partitionable(True),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        blaming_plugins(),
    ):
        yield


def compiled(lowered: Any, device: Any) -> Any:
    """Compile a lowered function for the device. A CPU gets the options above, if its XLA still accepts them."""
    if device.platform != "cpu":
        return lowered.compile()
    passes_off = _CPU_PASSES_OFF + (_PASS_THAT_BARRIERS_BREAK,) * ("optimization_barrier" in lowered.as_text())
    try:
        return lowered.compile(_CPU_OPTIONS | {"xla_disable_hlo_passes": ",".join(passes_off)})
    except jax.errors.JaxRuntimeError as error:
        if "compile option" not in str(error):
            raise
        return lowered.compile()  # XLA retires options without notice, and these only buy speed

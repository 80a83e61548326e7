"""Tells traced code whether it is for a CPU, whose compiler needs hints that would hamper an accelerator's."""

from contextlib import AbstractContextManager
from typing import cast

import jax

# Unlike a plain variable, this is part of the key under which `jax.jit` keeps a trace.
_IS_CPU = jax.make_user_context(True)
_IS_IN_ONE_KERNEL = jax.make_user_context(False)


def tracing_for(platform: str) -> AbstractContextManager[None]:
    """Return a context in which code is traced for this platform, such as "cpu" or "gpu"."""
    return cast(AbstractContextManager[None], _IS_CPU(platform == "cpu"))


def is_for_cpu() -> bool:
    """Return whether the code being traced is for a CPU. Outside `tracing_for` it is."""
    return bool(_IS_CPU.value)


def tracing_one_kernel() -> AbstractContextManager[None]:
    """Return a context in which code is traced for a single kernel of a CPU: see one_kernel.py."""
    return cast(AbstractContextManager[None], _IS_IN_ONE_KERNEL(True))


def is_in_one_kernel() -> bool:
    return bool(_IS_IN_ONE_KERNEL.value)

"""Model classes and their fits. `Model` is the protocol that a user's own class follows."""

from typing import TYPE_CHECKING

from qbjax.interfaces import Model
from qbjax.lazy import lazy_exports
from qbjax.models.linear import Linear

if TYPE_CHECKING:
    from qbjax.models.gradient import gradient_fit
    from qbjax.models.network import Network
    from qbjax.models.switched import Switched
else:
    __getattr__ = lazy_exports(__name__, {"gradient_fit": "gradient", "Network": "network", "Switched": "switched"})

__all__ = ["Linear", "Model", "Network", "Switched", "gradient_fit"]

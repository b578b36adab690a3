"""Learn optimal controllers by Q-learning, with no model supplied.

Continuous states: `learn_lqr`, `learn_output_lqr` and `OnlineLQR`.
Finite states: `learn`, `QAgent`, `Navigator`, `navigate` and `solve`.
"""

import lazy_loader

__version__ = "0.1.0"

# The public names are listed in __init__.pyi. Each is imported on first use, so that this loads nothing heavy.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

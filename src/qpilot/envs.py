"""Importing this module registers qpilot's Gymnasium environments.

gymnasium.make("qpilot.envs:qpilot/GridWorld-v0")
gymnasium.make("qpilot.envs:qpilot/LinearPlant-v0")
"""

import gymnasium

gymnasium.register("qpilot/GridWorld-v0", "qpilot._api.grid_world:grid_world")
gymnasium.register("qpilot/LinearPlant-v0", "qpilot._adapters.plant_env:LinearPlantEnv")

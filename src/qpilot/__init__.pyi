from ._api.learn import learn as learn
from ._api.learn import solve as solve
from ._api.navigate import navigate as navigate
from ._api.navigate import navigate_scenario as navigate_scenario
from ._api.online import run_online as run_online
from ._errors import InputError as InputError
from ._errors import NotLearned as NotLearned
from ._io.logs import read_log as read_log
from ._io.saved import load as load
from ._lqr.batch import learn_lqr as learn_lqr
from ._lqr.cost import bryson as bryson
from ._lqr.online.agent import OnlineLQR as OnlineLQR
from ._lqr.outputs.learn import learn_output_lqr as learn_output_lqr
from ._lqr.probe import design_probe as design_probe
from ._tabular.agent import QAgent as QAgent
from ._tabular.mdp import MDP as MDP
from ._tabular.schedules import ErrorDriven as ErrorDriven
from ._tabular.schedules import FunctionSchedule as FunctionSchedule
from ._tabular.schedules import Schedule as Schedule
from ._tabular.schedules import VariableDiscount as VariableDiscount

__version__: str

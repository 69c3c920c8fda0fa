"""The common loop, and the agents that run in it."""

from linmdp_agents.from_log.deployment import NextDeployment, next_deployment
from linmdp_agents.from_log.design import Design, design_value, g_optimal_design
from linmdp_agents.from_log.evaluation import estimate_expected_reward, estimate_value
from linmdp_agents.from_log.fitting import fit_policy
from linmdp_agents.from_log.gap import gap_bound
from linmdp_agents.from_log.interval import Improvement, ValueInterval, improvement, value_interval
from linmdp_agents.from_log.model import EmpiricalModel
from linmdp_agents.from_log.problem import LogSettings
from linmdp_agents.hybrid.diagnostics import ErrorTrace
from linmdp_agents.hybrid.hoovi import HOOVI
from linmdp_agents.hybrid.hyq import HyQ
from linmdp_agents.hybrid.hyrule import Hyrule
from linmdp_agents.hybrid.rappel import Rappel
from linmdp_agents.hybrid.three_stage import ThreeStageHybrid
from linmdp_agents.least_squares.regression import FunctionClass
from linmdp_agents.loading import load_policy, load_result
from linmdp_agents.loop.interface import Agent, Loop, Planner, RewardFreeAgent, Traits, traits_of
from linmdp_agents.loop.result import Result
from linmdp_agents.loop.run import run
from linmdp_agents.offline.cloning import BehaviourCloning
from linmdp_agents.offline.fqi import FQI
from linmdp_agents.offline.pevi import PEVI
from linmdp_agents.offline.vapvi import VAPVI
from linmdp_agents.online.bellman_linear import BellmanLinearUCB
from linmdp_agents.online.deterministic_ucb import DeterministicUCB
from linmdp_agents.online.lsvi_ucb import LSVIUCB
from linmdp_agents.online.null_space import NullSpaceRLSVI
from linmdp_agents.online.oppo import OPPO
from linmdp_agents.online.rlsvi import RLSVI
from linmdp_agents.reward_free.covariance_cover import CovarianceCover
from linmdp_agents.reward_free.exhaustive import ExhaustiveDesign
from linmdp_agents.reward_free.explorer import UniformExplorer
from linmdp_agents.reward_free.francis import Francis
from linmdp_agents.reward_free.larfe import Larfe
from linmdp_agents.reward_free.layerwise import (
    LayerwiseDesign,
    certificate_from_log,
    next_mixture,
    plan_from_log,
    theoretical_episodes,
)
from linmdp_agents.reward_free.lsvi import RewardFreeLSVI
from linmdp_agents.reward_free.rflin import RFLin
from linmdp_agents.settings import RefittingAgent
from linmdp_envs import TabularPolicy as PolicyTable
from linmdp_envs.version import __version__ as __version__

__all__ = [
    "FQI",
    "HOOVI",
    "LSVIUCB",
    "OPPO",
    "PEVI",
    "RLSVI",
    "VAPVI",
    "Agent",
    "BehaviourCloning",
    "BellmanLinearUCB",
    "CovarianceCover",
    "Design",
    "DeterministicUCB",
    "EmpiricalModel",
    "ErrorTrace",
    "ExhaustiveDesign",
    "Francis",
    "FunctionClass",
    "HyQ",
    "Hyrule",
    "Improvement",
    "Larfe",
    "LayerwiseDesign",
    "LogSettings",
    "Loop",
    "NextDeployment",
    "NullSpaceRLSVI",
    "Planner",
    "PolicyTable",
    "RFLin",
    "Rappel",
    "RefittingAgent",
    "Result",
    "RewardFreeAgent",
    "RewardFreeLSVI",
    "ThreeStageHybrid",
    "Traits",
    "UniformExplorer",
    "ValueInterval",
    "certificate_from_log",
    "design_value",
    "estimate_expected_reward",
    "estimate_value",
    "fit_policy",
    "g_optimal_design",
    "gap_bound",
    "improvement",
    "load_policy",
    "load_result",
    "next_deployment",
    "next_mixture",
    "plan_from_log",
    "run",
    "theoretical_episodes",
    "traits_of",
    "value_interval",
]

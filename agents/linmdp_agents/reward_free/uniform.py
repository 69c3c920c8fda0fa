"""Exploration by chance, which every other method must beat."""

from dataclasses import dataclass

from linmdp_agents.from_log.model import EmpiricalModel
from linmdp_agents.loop.interface import Loop
from linmdp_agents.reward_free.explorer import Explorer
from linmdp_envs import UniformPolicy, checks
from linmdp_envs.checks import setting


@dataclass
class UniformExplorer(Explorer):
    """Uniform actions, in one deployment."""

    ridge: float = setting(1e-3, checks.positive)

    def learn(self, loop: Loop) -> EmpiricalModel:
        model = self.model_from_log(loop, self.ridge)
        model.add(loop.deploy(UniformPolicy(loop.n_actions), loop.remaining))
        return model

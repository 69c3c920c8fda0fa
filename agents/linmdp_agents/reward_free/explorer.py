"""What the linear reward-free agents have in common."""

from dataclasses import dataclass

from linmdp_agents.from_log.model import EmpiricalModel
from linmdp_agents.loop.interface import Loop, RewardFreeAgent, Traits
from linmdp_agents.settings import LinearAgent


@dataclass
class Explorer(LinearAgent, RewardFreeAgent):
    role = Traits(reward_free=True)

    def model_from_log(self, loop: Loop, ridge: float, plan_bonus: float = 0.0) -> EmpiricalModel:
        """The model before any play: that of the log, if there is one."""
        return EmpiricalModel(
            loop.features, loop.offline, ridge, plan_bonus, stationary=self.stationary
        )

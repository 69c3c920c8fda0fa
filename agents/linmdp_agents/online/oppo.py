"""Optimistic proximal policy optimisation."""

from dataclasses import dataclass

from linmdp_agents.least_squares import Follow, RunningSum, linear_fit, softmax_policy
from linmdp_agents.loop.interface import Loop, Traits
from linmdp_agents.settings import RefittingAgent
from linmdp_envs import Policy, UniformPolicy, checks
from linmdp_envs.checks import setting


@dataclass
class OPPO(RefittingAgent):
    """Evaluate the policy optimistically, then multiply it by exp(`step_size` * Q_h / R_h).

    Cai, Yang, Jin and Wang (2020), https://arxiv.org/abs/1912.05830
    """

    step_size: float = setting(10.0, checks.positive)
    bonus: float = setting(0.1, checks.number, 0)
    ridge: float = setting(0.01, checks.positive)
    role = Traits(log="never", needs_fixed_features=True)

    def learn(self, loop: Loop) -> Policy:
        fit = linear_fit(loop.features, self.ridge, self.stationary)
        logits = RunningSum(loop.features)
        policy: Policy = UniformPolicy(loop.n_actions)
        for episodes in self.rounds(loop):
            fit.add(loop.deploy(policy, episodes))
            q = fit.sweep(loop.bounds, self.bonus, backup=Follow(policy))
            total = logits.add(q, self.step_size * episodes / loop.bounds.widths)
            policy = softmax_policy(loop.features, total, loop.bounds)
        # As with LSVIUCB, what is recommended has no bonus: it is greedy in the policy's plain Q.
        return fit.sweep(loop.bounds, backup=Follow(policy)).greedy()

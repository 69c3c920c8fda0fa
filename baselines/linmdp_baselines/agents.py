"""The baselines' hyper-parameters. Those with SB3's names have SB3's meanings.

Modules that load torch are imported on first use, since the core works without it.
"""

from dataclasses import MISSING, dataclass
from importlib.util import find_spec
from typing import Any, Literal

import gymnasium as gym

from linmdp_agents import Loop, Traits
from linmdp_envs import Policy, checks
from linmdp_envs.checks import Settings, setting

#: What the exact scores and the budget rely on, so that `options` may not set it.
_RESERVED = {
    "env", "exploration_final_eps", "exploration_fraction", "exploration_initial_eps", "gamma",
    "learning_starts", "n_steps", "policy", "seed", "train_freq", "use_sde",
}  # fmt: skip


def _options(name: str, options: dict[str, Any]) -> None:
    if not isinstance(options, dict):
        raise ValueError(f"{name} must be a dict of the SB3 class's arguments, got {options!r}")
    if fixed := sorted(_RESERVED & options.keys()):
        raise ValueError(f"{name} cannot set {', '.join(fixed)}, which the loop relies on")


class _Baseline(Settings):
    def __post_init__(self) -> None:
        _require_sb3(type(self).__name__)
        super().__post_init__()

    @property
    def traits(self) -> Traits:
        return Traits(log="always" if getattr(self, "prefill", False) else "never")


@dataclass
class _Tuned(_Baseline):
    learning_rate: float = setting(3e-3, checks.positive)
    episodes_per_update: int = setting(4, checks.integer)
    #: Further arguments of the SB3 class, such as policy_kwargs.
    options: dict[str, Any] = setting(MISSING, _options, default_factory=dict)

    def _arguments(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("learning_rate", *names)} | self.options


@dataclass
class PPO(_Tuned):
    """Proximal policy optimisation: https://arxiv.org/abs/1707.06347"""

    episodes_per_update: int = 16
    n_epochs: int = setting(10, checks.integer)
    gae_lambda: float = setting(0.5, checks.number, 0, 1)
    ent_coef: float = setting(0.01, checks.number)

    def learn(self, loop: Loop) -> Policy:
        arguments = self._arguments("n_epochs", "gae_lambda", "ent_coef")
        return SB3("PPO", self.episodes_per_update, options=arguments).learn(loop)


@dataclass
class A2C(_Tuned):
    """Advantage actor-critic: https://arxiv.org/abs/1602.01783"""

    learning_rate: float = 5e-3
    gae_lambda: float = setting(0.0, checks.number, 0, 1)
    ent_coef: float = setting(0.03, checks.number)

    def learn(self, loop: Loop) -> Policy:
        arguments = self._arguments("gae_lambda", "ent_coef")
        return SB3("A2C", self.episodes_per_update, options=arguments).learn(loop)


@dataclass
class DQN(_Tuned):
    """Deep Q-learning: https://arxiv.org/abs/1312.5602

    Epsilon falls from 1 to `final_epsilon` over `exploration_fraction` of the budget.
    With `prefill`, the replay buffer starts with the log, which is otherwise ignored.
    """

    #: To SB3, -1 means as many as the steps of the rollout.
    gradient_steps: int = setting(12, checks.integer, -1)
    batch_size: int = setting(64, checks.integer)
    target_update_interval: int = setting(100, checks.integer)
    exploration_fraction: float = setting(0.05, checks.number, 0, 1)
    final_epsilon: float = setting(0.02, checks.number, 0, 1)
    prefill: bool = setting(False, checks.flag)

    def learn(self, loop: Loop) -> Policy:
        return self._train("DQN", loop)

    def _train(self, algorithm: type | str, loop: Loop) -> Policy:
        from linmdp_baselines.training import train_off_policy

        arguments = self._arguments("gradient_steps", "batch_size", "target_update_interval")
        return train_off_policy(
            algorithm, loop, self.episodes_per_update, arguments, self._epsilon, self.prefill
        )

    def _epsilon(self, spent: float) -> float:
        left = 1 - spent / self.exploration_fraction if spent < self.exploration_fraction else 0.0
        return self.final_epsilon + (1 - self.final_epsilon) * left


@dataclass
class SB3(_Baseline):
    """A class of Stable-Baselines3 or sb3-contrib, its name or a subclass, built with `options`.

    An on-policy class keeps its own defaults, with rollouts as long as `PPO`'s. A Q-learner takes
    `DQN`'s defaults, since its own are for millions of steps. The last three settings are for
    Q-learners alone.
    """

    algorithm: type | str
    episodes_per_update: int | None = setting(None, checks.integer)
    options: dict[str, Any] = setting(MISSING, _options, default_factory=dict)
    exploration_fraction: float | None = setting(None, checks.number, 0, 1)
    final_epsilon: float | None = setting(None, checks.number, 0, 1)
    prefill: bool = setting(False, checks.flag)

    def __post_init__(self) -> None:
        super().__post_init__()
        from linmdp_baselines.algorithms import is_on_policy

        explores = (self.exploration_fraction, self.final_epsilon) != (None, None)
        if is_on_policy(self.algorithm) and (self.prefill or explores):
            raise ValueError(
                "exploration_fraction, final_epsilon and prefill are for Q-learners, "
                f"but {getattr(self.algorithm, '__name__', self.algorithm)} is on-policy"
            )

    def learn(self, loop: Loop) -> Policy:
        from linmdp_baselines.algorithms import is_on_policy
        from linmdp_baselines.training import train_on_policy

        if not is_on_policy(self.algorithm):
            given = {k: v for k, v in vars(self).items() if k != "algorithm" and v is not None}
            return DQN(**given)._train(self.algorithm, loop)
        per_update = self.episodes_per_update or PPO.episodes_per_update
        return train_on_policy(self.algorithm, loop, per_update, self.options)


def as_policy(
    model: Any,
    env: gym.Env[Any, Any],
    deterministic: bool = True,
    *,
    vec_normalized: Literal[False] | None = None,
) -> Policy:
    """The policy of an SB3 model that was trained on `env` or on `FeatureObservation(env)`.

    It acts as `model.predict(observation, deterministic=deterministic)` does now, however the
    model is trained later. `vec_normalized=False` states that there was no `VecNormalize`, where a
    loaded model does not show it.
    """
    _require_sb3("as_policy")
    from linmdp_baselines.trained import trained_policy

    checks.flag("deterministic", deterministic)
    return trained_policy(model, env, deterministic, raw=vec_normalized is False)


def _require_sb3(user: str) -> None:
    if find_spec("stable_baselines3") is None:
        raise checks.missing_extra(user, "sb3")

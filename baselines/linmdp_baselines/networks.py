"""What a network is shown of a state, and its policy, frozen so that the loop can score it."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.policies import BasePolicy as Network
from stable_baselines3.dqn.policies import DQNPolicy

from linmdp_envs import Features, Policy, TabularPolicy, greedy
from linmdp_envs.arrays import Floats, Ints, States
from linmdp_envs.available import Available
from linmdp_envs.domain import Domain
from linmdp_envs.environments.wrapping import Vector, network_inputs
from linmdp_envs.policies import BasePolicy

#: From a step and n states to what a network is shown of them.
Observe = Callable[[int, States], Any]
#: Up to this many numbers, the inputs of all states are worked out once and kept.
_MOST_TABULATED = 10**7


class Inputs:
    """`network_inputs`, in units of the longest feature."""

    def __init__(self, features: Features) -> None:
        self.features, self.size = features, features.flat_dim + features.horizon + 1
        #: (H + 1, S, size), or None if states are too many.
        self.table: Vector | None = None
        if (
            features.n_states
            and features.horizon * features.n_states * self.size <= _MOST_TABULATED
        ):
            states = np.arange(features.n_states)
            self.table = np.stack([self(h, states) for h in range(features.horizon + 1)])

    def __call__(self, h: int, states: States) -> Vector:
        if self.table is None:
            return network_inputs(self.features, h, states, self.features.scale)
        rows: Vector = self.table[h, states]
        return rows


def snapshot(network: Network, inputs: Inputs, epsilon: float | None) -> Policy:
    """The network's own distribution if `epsilon` is None, and otherwise epsilon-greedy."""
    features = inputs.features
    available = features.available if epsilon == 0 else None
    if inputs.table is None or available:
        return NetworkPolicy(network, inputs, epsilon, features.domain, available)
    chances = _chances(network, inputs.table[:-1].reshape(-1, inputs.size), epsilon)
    return TabularPolicy(chances.reshape(features.shape))


class NetworkPolicy(BasePolicy):
    """A copy of a network. Given the `available` actions, it takes the best of those."""

    def __init__(
        self,
        network: Network,
        observe: Observe,
        epsilon: float | None,
        domain: Domain,
        available: Available | None = None,
    ) -> None:
        # What training leaves behind is large, and the latest distribution cannot be copied.
        latest = getattr(getattr(network, "action_dist", None), "distribution", None)
        left_out = {id(getattr(network, "optimizer", None)): None, id(latest): None}
        self._network = copy.deepcopy(network, left_out)
        self._observe, self._epsilon, self._available = observe, epsilon, available
        self.domain = domain

    def probabilities(self, h: int, observations: States) -> Floats:
        if self._available is None:
            return _chances(self._network, self._observe(h, observations), self._epsilon)
        allowed = self._available(h, observations)
        return greedy(np.where(allowed, self._ranks(h, observations), -np.inf))

    def _ranks(self, h: int, states: States) -> Floats:
        return _preferences(self._network, self._observe(h, states)).numpy()


def _chances(network: Any, shown: Any, epsilon: float | None) -> Floats:
    if epsilon is None:
        return _preferences(network, shown).softmax(dim=1).numpy()
    best, n_actions = _best(network, shown), network.action_space.n
    chances: Floats = np.full((len(best), n_actions), epsilon / n_actions)
    chances[np.arange(len(best)), best] += 1 - epsilon
    return chances


def _best(network: Any, shown: Any) -> Ints:
    """As `predict`, which on one observation spends most of its time outside the network."""
    if type(network) in (ActorCriticPolicy, DQNPolicy):
        return np.asarray(_preferences(network, shown).numpy().argmax(axis=1))
    return np.asarray(network.predict(shown, deterministic=True)[0])


@torch.no_grad()
def _preferences(network: Any, shown: Any) -> torch.Tensor:
    """(n, A): an actor's logits or a Q-learner's values; or else 1 for the network's choice."""
    if network.training:
        network.set_training_mode(False)
    rows, _ = network.obs_to_tensor(shown)
    if type(network) is ActorCriticPolicy:  # A distribution takes longer to build than its logits.
        extracted = Network.extract_features(network, rows, network.pi_features_extractor)
        values = network.action_net(network.mlp_extractor.forward_actor(extracted))
    elif hasattr(network, "get_distribution"):
        values = network.get_distribution(rows).distribution.logits
    elif hasattr(network, "q_net"):
        values = network.q_net(rows)
    elif hasattr(network, "quantile_net"):
        values = network.quantile_net(rows).mean(dim=1)
    else:
        values = torch.from_numpy(_chances(network, shown, epsilon=0.0))
    return torch.as_tensor(values).cpu().double()

"""Hy-Q with a torch network as its function class."""

import copy

import gymnasium as gym
import torch

import linmdp_agents as la
import linmdp_envs as le


class Network:
    """The function class, which makes the one model of a run."""

    def regressor(self, features, rng):
        with torch.random.fork_rng():
            torch.manual_seed(rng.integers(2**31))
            return Regressor(features.flat_dim, features.n_actions, rng)


class Regressor:
    def __init__(self, n_inputs, n_actions, rng):
        layers = [torch.nn.Linear(n_inputs, 64), torch.nn.ReLU(), torch.nn.Linear(64, n_actions)]
        self.net, self.rng = torch.nn.Sequential(*layers).double(), rng
        self.optimiser = torch.optim.Adam(self.net.parameters(), lr=0.01)

    def fit(self, batch):
        """Take a few more gradient steps towards the targets."""
        columns = batch.points.inputs, batch.actions, batch.targets, batch.weights
        for _ in range(20):
            rows = self.rng.integers(len(batch.targets), size=256)
            inputs, actions, targets, weights = (torch.tensor(x[rows]) for x in columns)
            errors = self.net(inputs).gather(1, actions[:, None])[:, 0] - targets
            self.optimiser.zero_grad()
            (weights * errors**2).mean().backward()
            self.optimiser.step()
        # A policy must not change once it is made, so it gets a copy.
        frozen = copy.deepcopy(self.net).requires_grad_(False)
        return lambda points: frozen(torch.tensor(points.inputs)).numpy()


def main(steps=2000, deployments=5):
    log = le.load_dataset("cart-pole/mediocre-v0")
    agent = la.HyQ(Network(), deployments=deployments)
    return la.run(agent, gym.make("CartPole-v1"), steps=steps, offline=log, evaluation_episodes=5)


if __name__ == "__main__":
    print(main())

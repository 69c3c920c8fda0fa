"""Hy-Q climbs the mountain in 2,000 steps, starting from the log of a clumsy rule."""

import gymnasium as gym
from stable_baselines3.common.evaluation import evaluate_policy

import linmdp_agents as la
import linmdp_envs as le


def push_with_the_motion(observation):
    return 2 if observation[1] > 0 else 0


def main(episodes=100):
    env = gym.make("MountainCar-v0")
    log = le.generate_dataset(env, push_with_the_motion, size=15, noise=0.45)
    policy = la.run(la.HyQ(), env, steps=2000, offline=log, evaluation_episodes=2).policy
    return log.reward.sum() / 15, evaluate_policy(policy, env, episodes, warn=False)[0]


if __name__ == "__main__":
    print("The log's mean return is {:.0f}, and Hy-Q's is {:.0f}.".format(*main()))
